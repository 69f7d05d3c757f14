"""One look for each method, the same in every table and figure of a page, whatever its rows are called."""

import zlib
from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

from pipeline.report.sweeps import sweeps_in
from pipeline.tables.blocks import Block, grouped
from pipeline.tables.paper import published

# The paper's methods take these in the order of its tables, so they look the same in every report.
# Most are Okabe and Ito's colour-blind-safe colours.
_PAPER = ("#8b929c", "#56b4e9", "#0072b2", "#009e73", "#cc79a7", "#d1342f", "#8c5a2b")
_QUICKSTART = {"bn": "#e69f00"}
_SPARE = ("#5b3f9e", "#222222", "#9aa800", "#00c2c7", "#ff7f50", "#c2189b", "#1f5c2e")
_DASHES = ("-", "--", ":", "-.")
_MARKERS = "osD^vP"


class Look(NamedTuple):
    number: int
    colour: str
    dashes: str
    marker: str


Palette = dict[str, Look]  # By a row's label.


def choose_palette(blocks: list[Block]) -> Palette:
    """A sweep's rows look alike. A method's other rows in the same block get other shades, dashes and markers."""
    methods = _colours(row.stream.method.name for block in blocks for row in block.rows)
    series: dict[str, tuple[str, ...]] = {}
    neighbours = []
    for block in blocks:
        swept = {row: ("sweep", sweep.label) for sweep in sweeps_in(block) for row in sweep.means}
        for name, rows in grouped(block.rows, lambda row: row.stream.method.name).items():
            own = {row.label: (name, *swept.get(row, ("row", row.label))) for row in rows}
            series |= own
            neighbours.append(set(own.values()))
    turns: dict[tuple[str, ...], int] = {}
    palette = {}
    for number, (label, key) in enumerate(series.items()):
        if key not in turns:
            taken = {turns.get(other) for group in neighbours if key in group for other in group}
            turns[key] = next(turn for turn in count() if turn not in taken)
        lap, colour = methods[key[0]]
        style = lap + turns[key]
        look = _shade(colour, turns[key]), _DASHES[style % len(_DASHES)], _MARKERS[style % len(_MARKERS)]
        palette[label] = Look(number, *look)
    return palette


def _colours(names: Iterable[str]) -> dict[str, tuple[int, str]]:
    """Each method's colour, and how many have had it before. Its name picks the spare one that it tries first."""
    fixed = dict(zip(dict.fromkeys(record["method"] for record in published()), _PAPER, strict=True)) | _QUICKSTART
    names = sorted(set(names))
    colours = {name: (0, fixed[name]) for name in names if name in fixed}
    for name in (name for name in names if name not in fixed):
        first = zlib.crc32(name.encode()) % len(_SPARE)
        choices = ((lap, colour) for lap in count() for colour in (*_SPARE[first:], *_SPARE[:first], *fixed.values()))
        colours[name] = next(choice for choice in choices if choice not in colours.values())
    return colours


def _shade(colour: str, turn: int) -> str:
    """The colour itself, and then lighter and darker ones. Steps of the golden ratio never repeat."""
    amount = 1.2 * ((0.618034 * turn + 0.5) % 1 - 0.5)
    goal = 255 if amount > 0 else 0
    return "#" + bytes(round(part + abs(amount) * (goal - part)) for part in bytes.fromhex(colour[1:])).hex()
