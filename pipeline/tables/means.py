"""The long frame behind every table: a mean over seeds for each row and column, with its flags, rank and gain."""

from dataclasses import dataclass, field

from pipeline.notices import Notice
from pipeline.scoring.metrics import Metric
from pipeline.scoring.statistics import Gain, OverSeeds, over_seeds
from pipeline.tables.blocks import Block, Row, grouped
from pipeline.tables.columns import Column, StreamFigures, views_of
from pipeline.tables.flags import CONSTANT_ENERGY, LOW_START, SWEEP_ORACLE, flag_notices, flags_of, in_order, signs
from pipeline.tables.metrics import metric_named
from pipeline.tables.sweeps import one_sweep

LOW_START_MARGIN = 2  # Points. Rows never start quite alike, and a flag on every one would say nothing.


@dataclass(kw_only=True)
class Mean(OverSeeds):
    row: Row
    column: Column
    flags: list[str]
    rank: int | None = None  # From 1, among the rows that met the same conditions.
    signed: bool = False  # It is a difference.
    gain: Gain | None = None  # Over the row that --against names.
    published: "Published | None" = None

    @property
    def planned(self) -> int:
        return len(self.row.seeds)

    @property
    def incomplete(self) -> bool:
        return len(self.seeds) < self.planned

    @property
    def signs(self) -> str:
        return signs(self.flags, len(self.seeds), self.planned)


@dataclass
class Published:
    """What the paper has for a row that it knows. The figures are None in a column that it lacks."""

    label: str
    departures: list[str]  # How the row's setup differs from the paper's.
    mean: float | None
    std: float | None
    difference: Mean | None  # Ours less the paper's.


@dataclass
class Frame:
    """All that one table says."""

    block: Block
    title: str
    columns: list[Column]
    means: list[Mean]  # Row by row.
    notices: list[Notice]
    settings: list[str] = field(default_factory=list)  # Those that get a column, such as "method.lr".
    beside_paper: bool = False
    against: str = ""


def by_row(means: list[Mean]) -> dict[Row, list[Mean]]:
    return grouped(means, lambda mean: mean.row)


def rivals(means: list[Mean]) -> list[list[Mean]]:
    """The means that may be compared: those of one column, from rows that met the same conditions."""
    return list(grouped(means, lambda mean: (mean.row.conditions, mean.column)).values())


def means_of(block: Block, columns: list[Column]) -> list[Mean]:
    rank(means := [mean for row in block.rows for mean in _row_means(row, columns)])
    return means


def overall(block: Block, metric: Metric) -> list[Mean]:
    """For each row, the mean for all its parts together, which is its main table's last column."""
    columns = views_of(block, [metric])[0].columns
    return [mean for mean in means_of(block, columns) if mean.column is columns[-1]]


def _row_means(row: Row, columns: list[Column]) -> list[Mean]:
    means: list[Mean] = []
    streams = [StreamFigures(entry) for entry in row.entries]
    for column in columns:
        if column.average and not column.span:
            entries, parts = row.entries, [mean.seeds for mean in means]
        else:
            own = [stream for stream in streams if stream.belongs(column)]
            entries = [stream.entry for stream in own]
            parts = [{s.entry.stream.seed: s.figure(column, s.entry.result) for s in own if s.entry.result}]
        flags = in_order(flag for entry in entries for flag in flags_of(entry, column.metric))
        means.append(Mean(**vars(over_seeds(*parts)), row=row, column=column, flags=flags))
    return means


def rank(means: list[Mean]) -> None:
    """Figures that print alike tie. A best one that beat its own sweep by the labels is flagged as an oracle."""
    for own in rivals(means):
        metric = own[0].column.metric
        running = (mean for mean in own if CONSTANT_ENERGY not in mean.flags)
        figures = {mean.row: round(mean.mean, metric.decimals) for mean in running if mean.mean is not None}
        order = sorted(set(figures.values()), reverse=bool(metric.higher_is_better))
        ranked = len(figures) > 1 and metric.higher_is_better is not None
        beaten = [row for row, figure in figures.items() if figure != order[0]]
        for mean in own:
            mean.rank = order.index(figures[mean.row]) + 1 if ranked and mean.row in figures else None
            oracle = mean.rank == 1 and metric.uses_labels and any(one_sweep(mean.row, row) for row in beaten)
            # In place, since the difference from the paper shares them.
            mean.flags[:] = [flag for flag in mean.flags if flag != SWEEP_ORACLE] + ([SWEEP_ORACLE] if oracle else [])


def flag_low_starts(frame: Frame) -> None:
    """Flag forgetting where a row's first probe was already low. It had less to lose, and so seems to keep more."""
    (before,) = views_of(frame.block, [metric_named("probe_accuracy_before")])
    cases: dict[Row, str] = {}
    for own, firsts in zip(rivals(frame.means), rivals(means_of(frame.block, before.columns)), strict=True):
        starts = [(mean, first.mean) for mean, first in zip(own, firsts, strict=True) if first.mean is not None]
        highest = max((start for _, start in starts), default=0.0)
        for mean, start in starts:
            if highest - start > LOW_START_MARGIN:
                mean.flags.append(LOW_START)
                cases[mean.row] = f"{mean.row.label} at {start:.1f}, against {highest:.1f}"
    frame.notices += flag_notices(LOW_START, list(cases.values()), " Compare the rows' probe_accuracy.")
