"""A frame as the lines and cells that a format prints. This is the last step, and it computes no figure."""

from collections.abc import Iterator
from dataclasses import dataclass

from pipeline.scoring.statistics import Gain, OverSeeds
from pipeline.tables.blocks import Row
from pipeline.tables.columns import Column
from pipeline.tables.flags import signs
from pipeline.tables.headings import setting_title
from pipeline.tables.labels import texts
from pipeline.tables.means import Frame, Mean, by_row
from pipeline.tables.sweeps import short_name, shown


@dataclass
class Cell(OverSeeds):
    decimals: int = 1
    signs: str = ""
    signed: bool = False
    best: bool = False
    second: bool = False
    text: str = ""  # Shown in place of a figure.

    @property
    def figure(self) -> str:
        if self.mean is None:
            return self.text or ("n/a" if self.seeds else "–")
        return f"{self.mean:{'+' if self.signed else '-'}z.{self.decimals}f}"

    @property
    def spread(self) -> str:
        return "" if self.std is None else f"{self.std:.{self.decimals}f}"


@dataclass
class Line:
    row: Row
    label: str
    cells: list[Cell]
    n: str = ""
    aside: bool = True  # It stands beneath its row's own line, as the paper's figures and the gains do.


@dataclass(kw_only=True)
class Table(Frame):
    lines: list[Line]

    @property
    def notes(self) -> list[str]:
        return texts(self.notices)

    @property
    def setting_titles(self) -> list[str]:
        return [setting_title(short_name(key), self.block.part_and_group_names) for key in self.settings]

    def settings_of(self, line: Line) -> list[str]:
        return ["" if line.aside else shown(line.row.settings.get(key)) for key in self.settings]


def lay_out(frame: Frame, rows: dict[Row, list[Mean]] | None = None) -> Table:
    """`rows` says which means share a line, where that is not their own row. A column without one stays empty."""
    lines = [line for row, means in (rows or by_row(frame.means)).items() for line in _lines(row, means, frame.columns)]
    return Table(**vars(frame), lines=lines)


def _lines(row: Row, means: list[Mean], columns: list[Column]) -> Iterator[Line]:
    def across(cells: dict[Column, Cell]) -> list[Cell]:
        return [cells.get(column) or Cell() for column in columns]

    yield Line(row, row.label, across({mean.column: _cell(mean) for mean in means}), _n(row, means), aside=False)
    if paper := {mean.column: mean.published for mean in means if mean.published}:
        figures = {column: Cell({}, own.mean, own.std, column.metric.decimals) for column, own in paper.items()}
        yield Line(row, paper[columns[0]].label, across(figures))
        yield Line(row, "difference", across({c: _cell(own.difference) for c, own in paper.items() if own.difference}))
    if gains := {mean.column: mean.gain for mean in means if mean.gain}:
        yield Line(row, "gain", across({column: _gain(gain, column) for column, gain in gains.items()}))
    if tested := {column: gain for column, gain in gains.items() if gain.p is not None}:
        yield Line(row, "95% interval", across({column: _interval(gain, column) for column, gain in tested.items()}))
        yield Line(row, "p (Holm)", across({column: _p(gain.p_holm or 0) for column, gain in tested.items()}))


def _n(row: Row, means: list[Mean]) -> str:
    counts = [len(mean.seeds) for mean in means]
    if min(counts) == len(row.seeds):
        return str(len(row.seeds))
    return "–".join(map(str, sorted({min(counts), max(counts)}))) + f"/{len(row.seeds)}"


def _cell(mean: Mean) -> Cell:
    decimals = mean.column.metric.decimals
    return Cell(mean.seeds, mean.mean, mean.std, decimals, mean.signs, mean.signed, mean.rank == 1, mean.rank == 2)


def _gain(gain: Gain, column: Column) -> Cell:
    pairs = signs([], len(gain.seeds), gain.planned)
    return Cell(gain.seeds, gain.mean, decimals=column.metric.decimals, signs=pairs, signed=True)


def _interval(gain: Gain, column: Column) -> Cell:
    decimals = column.metric.decimals
    return Cell(text=f"[{gain.low:z.{decimals}f}, {gain.high:z.{decimals}f}]")


def _p(p: float) -> Cell:
    return Cell(text="<0.001" if p < 0.001 else f"{p:.3f}")
