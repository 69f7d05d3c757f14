"""Tables as LaTeX floats."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import groupby

from pipeline.tables.formats import LEGEND, Options, printable
from pipeline.tables.layout import Cell, Table, families
from pipeline.tables.marks import listed

_LINES_ON_A_PAGE = 44  # A float cannot break, and what is too long for its page is cut off.
BEYOND_PDFLATEX = re.compile(r"[^\n -~\xa0-žȘ-ț‐-—‘’“”•…™€←-↓]|[«»ÐÞðþĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲų]")

# These are set as math. Their text forms can come from a bitmap font, which conferences refuse.
_MATH = {
    "†": r"\dagger",
    "‡": r"\ddagger",
    "§": r"\mathsection",
    "¶": r"\mathparagraph",
    "◊": r"\diamond",
    "°": r"\circ",
    "·": r"\cdot",
    "±": r"\pm",
    "×": r"\times",
    "≈": r"\approx",
    "≤": r"\leq",
    "≥": r"\geq",
    "−": "-",
}
for _letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ":
    _name = unicodedata.name(_letter).split()[-1].replace("LAMDA", "LAMBDA")
    _MATH[_letter] = "\\" + (_name.lower() if _letter.islower() else _name.title())

_LATEX = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    **{sign: rf"\ensuremath{{{{{math}}}}}" for sign, math in _MATH.items()},
    **{sign: f"{{{sign}}}" for sign in "[]*'`"},  # Read as options after a line's end, or fused with a neighbour.
    '"': r"\texttt{\symbol{34}}",  # The default text font has no straight quote.
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "–": r"\textendash{}",
}


def render(tables: list[Table], options: Options) -> str:
    """Neighbouring blocks with the same columns share a float, as in the paper."""
    pages: list[list[Table]] = []
    for _, run in groupby(tables, lambda table: (table.title, [column.title for column in table.columns])):
        pages.append([])
        for table in run:
            if pages[-1] and sum(len(each.lines) + 2 for each in [*pages[-1], table]) > _LINES_ON_A_PAGE:
                pages.append([])
            pages[-1].append(table)
    text = "\n\n".join("\n".join(_float(page)) for page in pages)
    if foreign := BEYOND_PDFLATEX.findall(text):
        note = (
            f"pdflatex cannot set {listed(foreign, 10, ' ')} without further packages. Use XeLaTeX or LuaLaTeX with "
            "a font that has them, or change the labels and names that hold them."
        )
        options.notify(note)
        text = f"% {note}\n{text}"
    return f"% Needs \\usepackage{{booktabs,graphicx}}.\n{text}\n"


def _float(tables: list[Table]) -> Iterable[str]:
    columns = tables[0].columns
    wide = len(columns) > 8
    environment = "table*" if len(columns) > 3 else "table"
    yield rf"\begin{{{environment}}}"
    yield rf"\caption{{{escape(f'{tables[0].title}. {LEGEND}')}}}"
    yield r"\centering\small\setlength{\tabcolsep}{" + ("3pt}" if wide else "6pt}")
    yield r"\smallskip\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    yield rf"\begin{{tabular}}{{l{'c' * (len(columns) + 1)}}}"
    yield r"\toprule"
    if spans := families(columns):
        yield _row(["", "", *(rf"\multicolumn{{{span}}}{{c}}{{{name}}}" for name, span in spans)])
        last = 2
        for name, span in spans:
            first, last = last + 1, last + span
            if name:
                yield rf"\cmidrule(lr){{{first}-{last}}}"
    yield _row(["Method", "$n$", *(escape(column.title) for column in columns)])
    for table in tables:
        yield r"\midrule"
        yield _row([rf"\multicolumn{{{len(columns) + 2}}}{{l}}{{\textit{{{escape(table.block.heading)}}}}}"])
        for line in table.lines:
            label = rf"\quad\textit{{{escape(line.label)}}}" if line.aside else escape(line.label)
            yield _row([label, escape(line.n), *map(_cell, line.cells)])
    yield r"\bottomrule"
    yield r"\end{tabular}}"
    if notes := _joint_notes(tables):
        yield r"\par\smallskip\begin{minipage}{\linewidth}\scriptsize" + (r"\raggedright" if wide else r"\centering")
        yield from (escape(note) + r"\par" for note in notes)
        yield r"\end{minipage}"
    yield rf"\end{{{environment}}}"


def _joint_notes(tables: list[Table]) -> list[str]:
    shared = [note for note in tables[0].notes if all(note in table.notes for table in tables)]
    own = [(table, [note for note in table.notes if note not in shared]) for table in tables]
    return [f"{table.block.heading}: {' '.join(notes)}" for table, notes in own if notes] + shared


def _row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _cell(cell: Cell) -> str:
    figure = escape(cell.figure).replace("-", "$-$").replace("+", "$+$")
    figure = rf"\textbf{{{figure}}}" if cell.best else figure
    spread = cell.spread and rf"{{\scriptsize$\pm${cell.spread}}}"
    return figure + spread + (cell.signs and rf"\textsuperscript{{{escape(cell.signs)}}}")


def escape(text: str) -> str:
    text = unicodedata.normalize("NFC", printable(text))  # pdflatex knows é, but not e with a combining accent.
    escaped = "".join(_LATEX.get(character, character) for character in text)
    return re.sub(r"-(?=-)", "-{}", escaped)  # Two hyphens in a row would fuse into a dash.
