"""One look for each method, the same in every table and figure of a page."""

from dataclasses import dataclass
from itertools import count

from pipeline.tables.blocks import Block

# The paper's methods look the same in every report. Most of theirs are Okabe and Ito's colour-blind-safe colours.
_KNOWN = {
    "source": "#8b929c",
    "bn": "#e69f00",
    "tent": "#0072b2",
    "eata": "#009e73",
    "sar": "#cc79a7",
    "memo": "#56b4e9",
    "sentry": "#8c5a2b",
    "deyo": "#d1342f",
}
_SPARE = ("#5b3f9e", "#222222", "#9aa800", "#00c2c7", "#ff7f50")
_DASHES = ("-", "--", ":", "-.")
_MARKERS = "osD^vP"


@dataclass(frozen=True)
class Look:
    number: int
    colour: str
    dashes: str
    marker: str


Palette = dict[str, Look]  # By a row's label.


def choose_palette(blocks: list[Block]) -> Palette:
    """Unused colours go first. Then they all come round again, with other dashes and markers."""
    labels = list(dict.fromkeys(row.label for block in blocks for row in block.rows))
    free = (
        (turn, colour)
        for turn in count()
        for colour in (*_SPARE, *(known for name, known in _KNOWN.items() if turn or name not in labels))
    )
    palette = {}
    for number, label in enumerate(labels):
        turn, colour = (0, _KNOWN[label]) if label in _KNOWN else next(free)
        palette[label] = Look(number, colour, _DASHES[turn % len(_DASHES)], _MARKERS[turn % len(_MARKERS)])
    return palette
