"""Methods for CLIP that take one image at a time, and look at many views of it."""

from collections import defaultdict

import torch
from torch import Tensor

from deyo import passes
from deyo.batchnorm import use_source_statistics
from deyo.losses import entropy
from deyo.method import Method
from deyo.seeding import seeded
from deyo.settings import Settings as BaseSettings
from deyo.validation import Count
from deyo.views import augmix_batch, crop_batch
from deyo.zero_shot import ZeroShot, require_clip


class MultiView(Method):
    """Gives `predict` the views of each image of a batch in turn. BatchNorm keeps its source statistics."""

    class Settings(BaseSettings):
        views: Count = 64
        augmix: bool = False

    model: ZeroShot

    def setup(self) -> None:
        use_source_statistics(require_clip(self.model))
        self.uses_originals = self.settings.views > 1

    def predict(self, views: Tensor) -> Tensor:
        """One image's normalised views [V, 3, H, W] to its logits [C]. View 0 is the image itself."""
        raise NotImplementedError(f"{type(self).__name__} needs a predict(self, views) that returns logits [C].")

    def step(self, images: Tensor) -> Tensor:
        if given := passes.current().originals:
            on_host, originals = [x.cpu() for x in given], (x.to(self.device, non_blocking=True) for x in given)
        else:
            pixels = self.to_pixels(images)
            on_host, originals = list(pixels.cpu()), (x for x in pixels)
        logits, records = [], defaultdict(list)
        for row, (image, original, key) in enumerate(zip(images, originals, on_host, strict=True)):
            # Seeded by the pixels and not by the position, so that the order of the stream cannot matter.
            with seeded(self.seed, key.numpy().tobytes(), device=self.device):
                logits.append(self.predict(self.views(image, original.contiguous())).detach())
            for name in list(self.records):  # What `predict` has recorded holds for its own image.
                records[name].append(self.records.pop(name)[row])
        self.record(**{name: torch.stack(values) for name, values in records.items()})
        return torch.stack(logits)

    def views(self, image: Tensor, original: Tensor) -> Tensor:
        """The normalised image [3, H, W], then random crops of its uint8 original [3, h, w]: [V, 3, H, W]."""
        if self.settings.views == 1:
            return image[None]
        draw = augmix_batch if self.settings.augmix else crop_batch
        return torch.cat([image[None], self.normalise(draw(original, self.settings.views - 1, image.shape[-2:]))])

    def by_confidence(self, logits: Tensor) -> Tensor:
        """The views' numbers [V] by rising entropy of their logits [V, C]. Of equals, the earlier goes first."""
        return entropy(logits.detach()).argsort(stable=True)
