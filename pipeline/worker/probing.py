"""Measuring what a method has forgotten, without letting it learn from the probe."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

import deyo
from pipeline.data.loader import Batch
from pipeline.plan.scenarios import Indices
from pipeline.scoring.forgetting import Tally
from pipeline.scoring.predictions import per_image


@dataclass
class Prober:
    """Scores the method on the probe's images at each of `positions` in its stream."""

    positions: Sequence[int] = ()
    labels: Indices = field(default_factory=lambda: np.empty(0, np.int64))
    batches: Callable[[int], Generator[Batch, None, None]] | None = None  # The images, without the first so many.
    tallies: list[Tally] = field(default_factory=list)  # One for each position so far. The last may be unfinished.

    def is_due(self, position: int) -> bool:
        started = len(self.tallies)
        return self._is_midway() or (started < len(self.positions) and self.positions[started] <= position)

    def steps(self, method: deyo.Method, position: int) -> Iterator[None]:
        """Do the probes that are due. It pauses after each batch, with the method as it was before the probe."""
        while self.is_due(position):
            last = self.tallies[-1] if self.tallies else None
            if self._is_midway():
                yield from self._complete(method)
            elif last and (last.position == position or not method.uses_order):  # Nothing can have changed.
                self.tallies.append(last._replace(position=position))
            else:
                self.tallies.append(Tally(position, images=0, right=0))

    def _is_midway(self) -> bool:
        return bool(self.tallies) and self.tallies[-1].images < len(self.labels)

    def _complete(self, method: deyo.Method) -> Iterator[None]:
        assert self.batches
        state, (position, images, right) = method.state_dict(), self.tallies[-1]
        with closing(self.batches(images)) as batches:
            for batch in batches:
                logits = method(*batch).float().cpu().numpy().copy()  # It may be a view of the method's state.
                method.load_state_dict(state)
                labels = self.labels[images : (images := images + len(batch.images))]
                right += int(np.count_nonzero(per_image(logits, labels)["prediction"] == labels))
                self.tallies[-1] = Tally(position, images, right)
                yield
