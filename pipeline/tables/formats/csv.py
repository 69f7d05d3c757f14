"""Tables as CSV: a record for each cell, unrounded."""

import csv
import io
from itertools import groupby

from pipeline.scoring.significance import Gain
from pipeline.tables.blocks import Row
from pipeline.tables.cautions import cautions
from pipeline.tables.choices import how_chosen
from pipeline.tables.formats import Options, printable
from pipeline.tables.frame import as_text
from pipeline.tables.layout import Cell, Column, Table


def render(tables: list[Table], options: Options) -> str:
    records = []
    for table in tables:
        for row, lines in groupby(table.lines, lambda line: line.row):
            own, *asides = lines
            published = [line for line in asides if line.aside.startswith(("paper", "difference"))]
            for index, (column, cell) in enumerate(zip(table.columns, own.cells, strict=True)):
                if not cell.expected:  # With --columns, a value that this row did not try.
                    continue
                record = _record(table, cell.row or row, column, cell)
                if table.beside_paper:
                    theirs, gap = (line.cells[index] for line in published) if published else (Cell(), Cell())
                    record |= {"paper_mean": theirs.mean, "paper_std": theirs.std, "difference": gap.mean}
                    record["not_as_in_paper"] = "; ".join(published[0].departures) if published else ""
                if table.against:
                    gain = cell.gain or Gain({})
                    record |= {"gain": gain.mean, "gain_low": gain.low, "gain_high": gain.high}
                    record |= {"p": gain.p, "p_holm": gain.p_holm, "pairs": cell.gain and len(gain.seeds)}
                if warnings := cautions((cell.row or row).entries, column.measure):
                    record["warnings"] = " ".join(warnings)
                records.append(record | _settings(cell.row or row))
    return write_csv(records)


def _record(table: Table, row: Row, column: Column, cell: Cell) -> dict[str, object]:
    flags = [*table.block.caveats, *cell.marks, "incomplete" if cell.incomplete else ""]
    if gain := cell.gain:
        flags += ["unpaired_seeds" if len(gain.seeds) < gain.planned else "", gain.untested]
    return {
        "dataset": row.stream.dataset,
        "model": row.stream.model.label,
        "scenario": row.stream.scenario.label,
        "severity": row.stream.severity,
        "method": row.label,
        "corruption": column.name,
        "metric": column.measure.name,
        "mean": cell.mean,
        "std": cell.std,
        "n": len(cell.seeds),
        "planned": cell.expected,
        "best": cell.best,
        "flags": "; ".join(filter(None, flags)),
    }


def _settings(row: Row) -> dict[str, object]:
    """Under their names in results.parquet."""
    chosen = {"chosen": words} if (words := how_chosen(row)) else {}
    return chosen | {
        key.replace(".", "_"): value if isinstance(value, int | float) else as_text(value)
        for key, value in row.settings.items()
    }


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
