"""Tables as LaTeX floats."""

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby

from pipeline.errors import InputError
from pipeline.plan.plan import Label
from pipeline.tables.blocks import grouped
from pipeline.tables.columns import families
from pipeline.tables.formats import LEGEND, Options, printable
from pipeline.tables.labels import bracketed, listed
from pipeline.tables.layout import Cell, Line, Table

_LINES_ON_A_PAGE = 44  # A float cannot break, and what is too long for its page is cut off.
BEYOND_PDFLATEX = re.compile(r"[^\n -~\xa0-žȘ-ț‐-—‘’“”•…™€←-↓]|[«»ÐÞðþĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲų]")

# These are set as math. Their text forms can come from a bitmap font, which conferences refuse.
_MATH = {
    "†": r"\dagger",
    "‡": r"\ddagger",
    "§": r"\mathsection",
    "‖": r"\|",
    "¶": r"\mathparagraph",
    "◊": r"\diamond",
    "∅": r"\emptyset",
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
    if options.bare and (options.caption is not None or options.label is not None):
        raise InputError("--bare gives the tabular alone, which has no --caption or --label.")
    if options.label is not None and not re.fullmatch(r"[\w:.+/ -]+", options.label, re.ASCII):
        raise InputError(f"--label {options.label!r}: use letters, digits and : . + / _ - alone, as in tab:main.")
    pages = _pages(tables, math.inf if options.bare else _LINES_ON_A_PAGE)
    written = (_bare(page) if options.bare else _float(page, options, number) for number, page in enumerate(pages, 1))
    text = "\n\n".join("\n".join(lines) for lines in written)
    if foreign := BEYOND_PDFLATEX.findall(text):
        note = (
            f"pdflatex cannot set {listed(foreign, 10, ' ')} without further packages. Use XeLaTeX or LuaLaTeX with "
            "a font that has them, or change the labels and names that hold them."
        )
        options.notify(note)
        text = f"% {note}\n{text}"
    return f"{text}\n" if options.bare else f"% Needs \\usepackage{{booktabs,graphicx}}.\n{text}\n"


def _pages(tables: list[Table], page: float) -> list[list[Table]]:
    """Neighbouring blocks with the same columns share a float, as in the paper. A long block breaks between rows."""
    pages: list[list[Table]] = []
    for _, run in groupby(tables, lambda table: (table.title, table.settings, [c.title for c in table.columns])):
        pages.append([])
        for table in run:
            room = max(page - sum(len(note) // 120 + 1 for note in table.notes), 20)  # Notes are set smaller.
            pieces: list[list[Line]] = [[]]
            for lines in grouped(table.lines, lambda line: line.row).values():
                if len(pieces[-1]) + len(lines) + 2 > room:
                    pieces.append([])
                pieces[-1] += lines
            for lines in pieces:
                if pages[-1] and sum(len(each.lines) + 2 for each in pages[-1]) + len(lines) + 2 > room:
                    pages.append([])
                pages[-1].append(replace(table, lines=lines))
    return pages


def _legend(table: Table) -> str:
    return f"{table.title}. {LEGEND.removesuffix('.')} and the second best underlined."


def _bare(tables: list[Table]) -> Iterable[str]:
    yield from _tabular(tables)
    yield from (f"% {escape(note)}" for note in [_legend(tables[0]), *_joint_notes(tables)])


def _float(tables: list[Table], options: Options, number: int) -> Iterable[str]:
    columns = len(tables[0].columns) + len(tables[0].settings)
    longest = max(len(line.label) for table in tables for line in table.lines)
    wide, environment = columns > 8, "table*" if columns + longest // 24 > 3 else "table"  # Or it would shrink.
    caption, *notes = filter(None, [options.caption, _legend(tables[0]), *_joint_notes(tables)])
    yield rf"\begin{{{environment}}}"
    yield rf"\caption{{{escape(caption)}}}"
    if options.label:
        yield rf"\label{{{options.label}{f'-{number}' if number > 1 else ''}}}"
    yield r"\centering\small\setlength{\tabcolsep}{" + ("3pt}" if wide else "6pt}")
    yield r"\smallskip\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    yield "\n".join(_tabular(tables)) + "}"
    if notes:
        yield r"\par\smallskip\begin{minipage}{\linewidth}\scriptsize" + (r"\raggedright" if wide else r"\centering")
        yield from (escape(note) + r"\par" for note in notes)
        yield r"\end{minipage}"
    yield rf"\end{{{environment}}}"


def _tabular(tables: list[Table]) -> Iterable[str]:
    columns, stub = tables[0].columns, ["Method", *map(escape, tables[0].setting_titles), "$n$"]
    width = len(stub) + len(columns)
    yield rf"\begin{{tabular}}{{l{'c' * (width - 1)}}}"
    yield r"\toprule"
    if spans := families(columns):
        yield _row([""] * len(stub) + [rf"\multicolumn{{{span}}}{{c}}{{{escape(name)}}}" for name, span in spans])
        last = len(stub)
        for name, span in spans:
            first, last = last + 1, last + span
            if name:
                yield rf"\cmidrule(lr){{{first}-{last}}}"
    yield _row([*stub, *(escape(column.title) for column in columns)])
    for table in tables:
        yield r"\midrule"
        heading = escape(" · ").join(map(_label, table.block.heading_parts))
        yield _row([rf"\multicolumn{{{width}}}{{l}}{{\textit{{{heading}}}}}"])
        for line in table.lines:
            yield _row([_stub(line), *map(escape, table.settings_of(line)), escape(line.n), *map(_cell, line.cells)])
    yield r"\bottomrule"
    yield r"\end{tabular}"


def _stub(line: Line) -> str:
    if line.aside:
        return rf"\quad\textit{{{escape(line.label)}}}"
    return _label(line.row.label_of("method")) + escape(line.row.suffix)


def _label(label: Label) -> str:
    """The entry's `latex_label` if it has one, which alone is not escaped."""
    if not label.latex:
        return escape(str(label))
    guard = "{}" if label.latex.startswith(("[", "*")) else ""  # The last line's end would take these as its own.
    swept = bracketed(f"{name}={value}" for name, value in label.settings.items() if label.swept)
    return guard + label.latex + escape(swept)


def _joint_notes(tables: list[Table]) -> list[str]:
    shared = [note for note in tables[0].notes if all(note in table.notes for table in tables)]
    own = [(table, [note for note in table.notes if note not in shared]) for table in tables]
    return [f"{table.block.heading}: {' '.join(notes)}" for table, notes in own if notes] + shared


def _row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _cell(cell: Cell) -> str:
    figure = escape(cell.figure).replace("-", "$-$").replace("+", "$+$")
    figure = rf"\textbf{{{figure}}}" if cell.best else rf"\underline{{{figure}}}" if cell.second else figure
    spread = cell.spread and rf"{{\scriptsize$\pm${cell.spread}}}"
    return figure + spread + (cell.signs and rf"\textsuperscript{{{escape(cell.signs)}}}")


def escape(text: str) -> str:
    text = unicodedata.normalize("NFC", printable(text))  # pdflatex knows é, but not e with a combining accent.
    escaped = "".join(_LATEX.get(character, character) for character in text)
    return re.sub(r"-(?=-)", "-{}", escaped)  # Two hyphens in a row would fuse into a dash.
