"""Tables as CSV: a record for each mean, unrounded."""

import csv
import io

from pipeline.scoring.statistics import Gain
from pipeline.tables.blocks import Row
from pipeline.tables.formats import Options, printable
from pipeline.tables.labels import texts
from pipeline.tables.layout import Table
from pipeline.tables.means import Mean
from pipeline.tables.notes import how_chosen, warnings_of
from pipeline.tables.protocols import explain_clock
from pipeline.tables.results_file import as_text


def render(tables: list[Table], options: Options) -> str:
    return write_csv([_record(table, mean) for table in tables for mean in table.means])


def _record(table: Table, mean: Mean) -> dict[str, object]:
    row, paper, gain = mean.row, mean.published, mean.gain or Gain({})
    flags = [*texts(table.block.caveats), *mean.flags, "incomplete" if mean.incomplete else ""]
    flags += ["unpaired_seeds" if gain.unpaired else "", gain.untested]
    record: dict[str, object] = {
        "dataset": row.stream.dataset,
        "model": row.stream.model.label,
        "scenario": row.stream.scenario.label,
        "severity": row.stream.severity,
        "method": row.label,
        "corruption": mean.column.name,
        "metric": mean.column.metric.name,
        "mean": mean.mean,
        "std": mean.std,
        "n": len(mean.seeds),
        "planned": mean.planned,
        "best": mean.rank == 1,
        "flags": "; ".join(filter(None, flags)),
    }
    if table.beside_paper:
        record |= {"paper_mean": paper and paper.mean, "paper_std": paper and paper.std}
        record["difference"] = paper and paper.difference and paper.difference.mean
        record["not_as_in_paper"] = paper and "; ".join(paper.departures)
    if table.against:
        record |= {"gain": gain.mean, "gain_low": gain.low, "gain_high": gain.high}
        record |= {"p": gain.p, "p_holm": gain.p_holm, "pairs": mean.gain and len(gain.seeds)}
    if warnings := [*warnings_of(row.entries, mean.column.metric), *explain_clock([row.stream])]:
        record["warnings"] = " ".join(texts(warnings))
    return record | _settings(row)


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
