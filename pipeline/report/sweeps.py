"""A sweep's rows, and the data of its figures."""

from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import PurePath
from typing import Any

from pipeline.plan.strings import renamed
from pipeline.scoring.metrics import Metric
from pipeline.tables.blocks import Block, Row, grouped
from pipeline.tables.means import Mean, overall
from pipeline.tables.metrics import default_metrics
from pipeline.tables.results_file import as_text


@dataclass
class Sweep:
    """Rows of one method that met the same conditions, and whose labels differ only in their settings."""

    label: str
    means: dict[Row, Mean]  # Each row's score over all its parts.
    settings: list[str]  # Those in which the rows differ.

    @property
    def best(self) -> Row:
        """Until a row has a score, the one with most results."""
        return max(self.means, key=lambda row: (self._score(row), sum(bool(entry.result) for entry in row.entries)))

    def _score(self, row: Row) -> float:
        return -1 if (mean := self.means[row].mean) is None else mean

    def slices(self, *free: str) -> list[list[Row]]:
        """The rows with a score, in groups that differ in these settings alone. The best row's group is first."""
        scored = [row for row, own in self.means.items() if own.mean is not None]
        groups = grouped(scored, lambda row: self.held(row, *free)).values()
        return sorted(groups, key=lambda rows: -max(map(self._score, rows)))

    def held(self, row: Row, *free: str) -> str:
        return ", ".join(f"{key}={as_text(_value(row, key))}" for key in self.settings if key not in free)

    def lines(self) -> list[dict[str, Any]]:
        """For each setting, a line through its values for each combination of the others. Line 1 is the best."""
        return [
            {"setting": key, "value": _value(row, key), "line": line, **self._point(row, key)}
            for key in self.settings
            for line, rows in enumerate((rows for rows in self.slices(key) if len(rows) > 1), 1)
            for row in rows
        ]

    def squares(self) -> list[dict[str, Any]]:
        """For each pair of settings that were crossed, the best slice through the others."""
        records = []
        for x, y in combinations(self.settings, 2):
            # Settings that were varied one at a time fill only a row and a column, which is one square fewer.
            crossed = (rows for rows in self.slices(x, y) if len(rows) >= _count(rows, x) + _count(rows, y))
            for row in next(crossed, []):
                place = {"x_setting": x, "x": _value(row, x), "y_setting": y, "y": _value(row, y)}
                records.append(place | self._point(row, x, y))
        return records

    def _point(self, row: Row, *free: str) -> dict[str, Any]:
        own = self.means[row]
        score = {"mean": own.mean, "std": own.std, "n": len(own.seeds), "marks": own.signs}
        return {"method": self.label, "held": self.held(row, *free), **score}


def headline(block: Block) -> Metric:
    return default_metrics(block)[0]


def sweeps_in(block: Block) -> list[Sweep]:
    def family(row: Row) -> tuple[object, ...]:
        method = row.stream.method
        return row.label_of("method").name, method.name, method.plugin and method.plugin.code, row.conditions

    sweeps = []
    for rows in grouped((row for row in block.rows if not row.stream.method.chosen_by), family).values():
        if settings := [key for key in rows[0].stream.method.settings if _count(rows, key) > 1]:
            means = {mean.row: mean for mean in overall(replace(block, rows=rows), headline(block))}
            sweeps.append(Sweep(rows[0].label_of("method").name, means, settings))
    for namesakes in grouped(sweeps, lambda sweep: sweep.label).values():
        for sweep in namesakes if len(namesakes) > 1 else ():
            sweep.label = f"{sweep.label}, around {sweep.best.label}"
    return sweeps


def one_row_each(block: Block, sweeps: list[Sweep]) -> Block:
    """The block with only the best row of each sweep."""
    beaten = {row for sweep in sweeps for row in sweep.means} - {sweep.best for sweep in sweeps}
    return replace(block, rows=[row for row in block.rows if row not in beaten])


def _value(row: Row, key: str) -> Any:
    """A number stays one. A file goes by its name and its digest, as two may share a name."""
    method = row.stream.method
    names = {path: f"{PurePath(path).name} {copy[:4]}" for path, copy in method.files.items()}
    value = renamed(method.settings.get(key), names)
    return value if type(value) in (int, float) else as_text(value)


def _count(rows: list[Row], key: str) -> int:
    return len({_value(row, key) for row in rows})
