"""Tables as Markdown, LaTeX and CSV."""

import csv
import io
from collections.abc import Iterable
from itertools import groupby

from pipeline.tables.escaping import latex, markdown, spreadsheet
from pipeline.tables.layout import Cell, Table, families

LEGEND = "Mean ± standard deviation over n seeds, with the best in bold."
_LINES_ON_A_PAGE = 44  # A float cannot break, and what is too long for its page is cut off.


def as_markdown(tables: list[Table]) -> str:
    paragraphs = []
    for table in tables:
        # Markdown has no cells that span, so a family is named above the first of its columns.
        above = [name * (i == 0) for name, span in families(table.columns) for i in range(span)]
        titles = [markdown(column.title) for column in table.columns]
        titles = [f"{name}: " * bool(name) + title for name, title in zip(above, titles, strict=False)] or titles
        rows = [["Method", "n", *titles], [":--", *["--:"] * (len(titles) + 1)]]
        for line in table.lines:
            label = f"*{markdown(line.label)}*" if line.aside else markdown(line.label)
            rows.append([label, line.n, *map(_markdown_cell, line.cells)])
        paragraphs.append(f"**{markdown(table.block.heading)}: {markdown(table.title)}**")
        paragraphs.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
        paragraphs += map(markdown, table.notes)
    return "\n\n".join([*paragraphs, LEGEND]) + "\n"


def _markdown_cell(cell: Cell) -> str:
    figure = f"**{cell.figure}**" if cell.best else cell.figure
    return figure + f" ± {cell.spread}" * bool(cell.spread) + f" {markdown(cell.signs)}" * bool(cell.signs)


def as_latex(tables: list[Table]) -> str:
    """Neighbouring blocks with the same columns share a float, as in the paper."""
    pages: list[list[Table]] = []
    for _, run in groupby(tables, lambda table: (table.title, [column.title for column in table.columns])):
        pages.append([])
        for table in run:
            if pages[-1] and sum(len(each.lines) + 2 for each in [*pages[-1], table]) > _LINES_ON_A_PAGE:
                pages.append([])
            pages[-1].append(table)
    floats = ("\n".join(_latex_float(page)) for page in pages)
    return "% Needs \\usepackage{booktabs,graphicx}.\n" + "\n\n".join(floats) + "\n"


def _latex_float(tables: list[Table]) -> Iterable[str]:
    columns = tables[0].columns
    wide = len(columns) > 8
    environment = "table*" if len(columns) > 3 else "table"
    yield rf"\begin{{{environment}}}"
    yield rf"\caption{{{latex(f'{tables[0].title}. {LEGEND}')}}}"
    yield r"\centering\small\setlength{\tabcolsep}{" + ("3pt}" if wide else "6pt}")
    yield r"\smallskip\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    yield rf"\begin{{tabular}}{{l{'c' * (len(columns) + 1)}}}"
    yield r"\toprule"
    if spans := families(columns):
        yield _latex_row(["", "", *(rf"\multicolumn{{{span}}}{{c}}{{{name}}}" for name, span in spans)])
        last = 2
        for name, span in spans:
            first, last = last + 1, last + span
            yield from [rf"\cmidrule(lr){{{first}-{last}}}"] * bool(name)
    yield _latex_row(["Method", "$n$", *(latex(column.title) for column in columns)])
    for table in tables:
        yield r"\midrule"
        yield _latex_row([rf"\multicolumn{{{len(columns) + 2}}}{{l}}{{\textit{{{latex(table.block.heading)}}}}}"])
        for line in table.lines:
            label = rf"\quad\textit{{{latex(line.label)}}}" if line.aside else latex(line.label)
            yield _latex_row([label, latex(line.n), *map(_latex_cell, line.cells)])
    yield r"\bottomrule"
    yield r"\end{tabular}}"
    if notes := _joint_notes(tables):
        yield r"\par\smallskip\begin{minipage}{\linewidth}\scriptsize" + (r"\raggedright" if wide else r"\centering")
        yield from (latex(note) + r"\par" for note in notes)
        yield r"\end{minipage}"
    yield rf"\end{{{environment}}}"


def _joint_notes(tables: list[Table]) -> list[str]:
    shared = [note for note in tables[0].notes if all(note in table.notes for table in tables)]
    own = [(table, [note for note in table.notes if note not in shared]) for table in tables]
    return [f"{table.block.heading}: {' '.join(notes)}" for table, notes in own if notes] + shared


def _latex_row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _latex_cell(cell: Cell) -> str:
    figure = latex(cell.figure).replace("-", "$-$").replace("+", "$+$")
    figure = rf"\textbf{{{figure}}}" if cell.best else figure
    spread = rf"{{\scriptsize$\pm${cell.spread}}}" * bool(cell.spread)
    return figure + spread + rf"\textsuperscript{{{latex(cell.signs)}}}" * bool(cell.signs)


def as_csv(tables: list[Table], paper: bool) -> str:
    """A record for each cell, unrounded."""
    records = []
    for table in tables:
        stream = table.block.stream
        for row, lines in groupby(table.lines, lambda line: line.row):
            own, *asides = lines
            for index, (column, cell) in enumerate(zip(table.columns, own.cells, strict=True)):
                flags = [mark.name for mark in cell.marks] + ["incomplete"] * cell.incomplete
                record = {
                    "dataset": stream.dataset,
                    "model": stream.model.label,
                    "scenario": stream.scenario.label,
                    "severity": stream.severity,
                    "method": row.label,
                    "corruption": column.part,
                    "metric": column.measure.name,
                    "mean": cell.mean,
                    "std": cell.std,
                    "n": len(cell.seeds),
                    "planned": cell.expected,
                    "best": cell.best,
                    "flags": "; ".join(table.block.caveats + flags),
                }
                if paper:
                    theirs, gap = (line.cells[index] for line in asides) if asides else (Cell(), Cell())
                    record |= {"paper_mean": theirs.mean, "paper_std": theirs.std, "difference": gap.mean}
                    record["not_as_in_paper"] = "; ".join(asides[0].departures) if asides else ""
                records.append(record)
    return write_csv(records)


def write_csv(records: list[dict[str, object]]) -> str:
    out = io.StringIO()
    writer = csv.DictWriter(out, list(dict.fromkeys(key for record in records for key in record)), lineterminator="\n")
    writer.writeheader()
    for record in records:
        writer.writerow({key: spreadsheet(value) if isinstance(value, str) else value for key, value in record.items()})
    return out.getvalue()
