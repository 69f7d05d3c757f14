"""Tables as CSV: a record for each cell, unrounded."""

import csv
import io
from itertools import groupby

from pipeline.tables.choices import how_chosen
from pipeline.tables.formats import Options, printable
from pipeline.tables.layout import Cell, Table


def render(tables: list[Table], options: Options) -> str:
    records = []
    for table in tables:
        stream = table.block.stream
        for row, lines in groupby(table.lines, lambda line: line.row):
            own, *asides = lines
            for index, (column, cell) in enumerate(zip(table.columns, own.cells, strict=True)):
                flags = [*cell.marks, "incomplete"] if cell.incomplete else cell.marks
                record = {
                    "dataset": stream.dataset,
                    "model": stream.model.label,
                    "scenario": stream.scenario.label,
                    "severity": stream.severity,
                    "method": row.label,
                    "corruption": column.name,
                    "metric": column.measure.name,
                    "mean": cell.mean,
                    "std": cell.std,
                    "n": len(cell.seeds),
                    "planned": cell.expected,
                    "best": cell.best,
                    "flags": "; ".join(table.block.caveats + flags),
                }
                if chosen := how_chosen(row):
                    record["chosen"] = chosen
                if table.beside_paper:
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
        writer.writerow({key: _escape(value) if isinstance(value, str) else value for key, value in record.items()})
    return out.getvalue()


def _escape(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, quoted or not. A leading apostrophe keeps it text."""
    text = printable(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
