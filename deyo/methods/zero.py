"""Farina et al., "Frustratingly Easy Test-Time Adaptation of Vision-Language Models", NeurIPS 2024."""

import torch
from torch import Tensor

import deyo


@deyo.workload(passes=64, trial={"views": 2, "keep": 0.5})
class ZERO(deyo.MultiView):
    """The confident views vote. Nothing learns."""

    class Settings(deyo.MultiView.Settings):
        keep: deyo.Fraction = 0.3

    settings: Settings
    uses_order = False
    calibrated = False

    def setup(self) -> None:
        super().setup()
        self.kept = int(self.settings.keep * self.settings.views)
        if not self.kept:
            raise ValueError(f"keep: {self.settings.keep} of {self.settings.views} views keeps none. Raise either.")

    def predict(self, views: Tensor) -> Tensor:
        logits = self.model(views)
        logits = logits[self.by_confidence(logits)]
        votes = _ballots(logits[: self.kept]).sum(0)
        if self.kept < len(views):
            tied = votes == votes.max()
            votes = votes + (tied.sum() > 1) * self.casting_vote(logits[self.kept :], tied)
        return votes.to(logits.dtype).masked_fill(logits.isnan().any(), torch.nan)  # Votes would hide a NaN.

    def casting_vote(self, others: Tensor, tied: Tensor) -> Tensor:
        """The ballot [C] of the first of the other views' logits [n, C] that prefers one of the `tied` classes."""
        ballots = _ballots(others) & tied
        decides = ballots.any(1)
        first = ballots[decides.int().argmax(0, keepdim=True)]
        # Failing that, the authors' code strikes out class C - 1 - c for each tied class c.
        fallback = _ballots(others[:1].masked_fill(tied.flip(0), -torch.inf))
        return torch.where(decides.any(), first, fallback)[0]


def _ballots(logits: Tensor) -> Tensor:
    """True at each row's best class, [n, C]."""
    return logits.argmax(1, keepdim=True) == torch.arange(logits.shape[1], device=logits.device)
