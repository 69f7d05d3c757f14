"""One look for each method, the same in every table and figure of a page."""

from itertools import count
from typing import NamedTuple

from pipeline.tables.blocks import Block
from pipeline.tables.paper import published

# The paper's methods take these in the order of its tables, so they look the same in every report.
# Most are Okabe and Ito's colour-blind-safe colours.
_PAPER = ("#8b929c", "#56b4e9", "#0072b2", "#009e73", "#cc79a7", "#d1342f", "#8c5a2b")
_SPARE = ("#e69f00", "#5b3f9e", "#222222", "#9aa800", "#00c2c7", "#ff7f50")
_DASHES = ("-", "--", ":", "-.")
_MARKERS = "osD^vP"


class Look(NamedTuple):
    number: int
    colour: str
    dashes: str
    marker: str


Palette = dict[str, Look]  # By a row's label.


def choose_palette(blocks: list[Block]) -> Palette:
    """Unused colours go first. Then they all come round again, with other dashes and markers."""
    labels = list(dict.fromkeys(row.label for block in blocks for row in block.rows))
    known = dict(zip(dict.fromkeys(record["method"] for record in published()), _PAPER, strict=True))
    free = (
        (turn, colour)
        for turn in count()
        for colour in (*_SPARE, *(own for name, own in known.items() if turn or name not in labels))
    )
    palette = {}
    for number, label in enumerate(labels):
        turn, colour = (0, known[label]) if label in known else next(free)
        palette[label] = Look(number, colour, _DASHES[turn % len(_DASHES)], _MARKERS[turn % len(_MARKERS)])
    return palette
