"""Methods that need several images for a step, also in a stream of single ones."""

import torch
from torch import Tensor

from deyo.method import Method


class Windowed(Method):
    """At batch size 1, keeps the latest images in `self.window`. Its `Settings` need a `window_length`."""

    def setup(self) -> None:
        self.window: list[Tensor] = []
        if self._deyo_shared.steps > 1 or self._deyo_shared.episodic:
            self.refuse_single_images(
                f"At batch size 1, {type(self).__name__} collects images for one step, so it takes neither `steps` "
                "nor `episodic`."
            )

    def full_window(self, images: Tensor) -> Tensor | None:
        """The images to step on, which end with these. None while the window is filling."""
        if self.batch_size > 1:
            return images
        if len(images) > 1:
            raise ValueError(f"{type(self).__name__} has batch_size=1 and got {len(images)} images at once.")
        self.window = [*self.window, images.clone()][-self.settings.window_length :]
        return None if (self.position + 1) % self.settings.window_length else torch.cat(self.window)
