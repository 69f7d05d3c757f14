"""Han, Na and Hwang, "Ranked Entropy Minimization for Continual Test-Time Adaptation", ICML 2025."""

import itertools
import math
from typing import Annotated

from torch import Tensor
from torch.nn.functional import cross_entropy

import deyo


@deyo.workload(passes=6, rows=lambda rem: (1 + rem.settings.views) * rem.batch_size)
@deyo.shared_settings(optimizer="adam")
class REM(deyo.Method):
    """Hide ever more of the patches that a ViT attends to. Its prediction should hold, and its entropy should rise."""

    class Settings(deyo.Method.Settings):
        lr: deyo.NonNegative = 1e-3
        views: deyo.Count = 2
        mask_step: Annotated[float, deyo.Range(0, 1, exclude_low=True)] = 0.1
        ranking_weight: deyo.NonNegative = 1.0
        margin: deyo.Fraction = 0.0

    settings: Settings

    def setup(self) -> None:
        self.vit = deyo.MaskedViT(self.model)
        if self.image_hw:  # So that a grid is refused before launch.
            sides = zip(self.image_hw, self.vit.patch_size, strict=True)
            self.view_sizes(math.prod(math.ceil(side / patch) for side, patch in sides))

    def step(self, images: Tensor) -> Tensor:
        logits, attention = self.vit.logits_and_attention(images)
        rising = attention.argsort(dim=1, stable=True)
        views = [logits, *(self.vit(images, rising[:, :size]) for size in self.view_sizes(attention.shape[1]))]
        self.update(sum((self.losses(*pair) for pair in itertools.combinations(views, 2)), logits.new_zeros(())))
        return logits

    def losses(self, fuller: Tensor, sparser: Tensor) -> Tensor:
        """From the logits [B, C] of two views to [B]."""
        consistency = cross_entropy(sparser, fuller.detach().softmax(1), reduction="none")
        margin = self.settings.margin * math.log(fuller.shape[1])
        ranking = (deyo.entropy(fuller) - deyo.entropy(sparser).detach() + margin).relu()
        return consistency + self.settings.ranking_weight * ranking

    def view_sizes(self, patches: int) -> list[int]:
        views, mask_step = self.settings.views, self.settings.mask_step
        sizes = [math.floor(patches * (1 - view * mask_step)) for view in range(1, views + 1)]
        if sizes[-1] < 1:
            raise ValueError(
                f"With views: {views} and mask_step: {mask_step}, the last view keeps none of an image's patches. "
                "Lower either."
            )
        return sizes
