"""Our own online version of Prabhu et al., "SENTRY", ICCV 2021, which is an offline method."""

import torch
from torch import Tensor

import deyo

VIEWS = 3
QUEUE_LENGTH = 256
DIVERSITY_WEIGHT = 0.1


@deyo.workload(passes=8)
class SENTRY(deyo.Method):
    """Lower the entropy of images whose views agree with them, raise that of the rest, and keep the classes in use."""

    def setup(self) -> None:
        self.queue = torch.empty(0, dtype=torch.long, device=self.device)

    def step(self, images: Tensor) -> Tensor:
        logits: Tensor = self.model(images)
        predicted = logits.argmax(1)
        self.queue = torch.cat([self.queue, predicted])[-QUEUE_LENGTH:]
        counts = (self.queue[:, None] == torch.arange(logits.shape[1], device=self.device)).sum(0).to(logits.dtype)
        diversity = (logits.softmax(1) * (counts / QUEUE_LENGTH + 1e-12).log()).sum(1)
        if self.can_update:  # This term's gradient comes first, which frees its graph before the views make theirs.
            (DIVERSITY_WEIGHT * diversity).mean().backward()

        pixels, views = self.to_pixels(images), []
        for number in range(VIEWS):
            with torch.set_grad_enabled(number >= VIEWS // 2):  # An earlier view is never the last of a majority.
                views.append(self.model(self.normalise(self.view(pixels))))
        agrees = torch.stack([view.argmax(1) == predicted for view in views])
        consistent = agrees.sum(0) > VIEWS / 2
        self.record(consistent=consistent)

        entropy = torch.zeros_like(logits[:, 0])
        for view, on_majority_side in zip(views, agrees == consistent, strict=True):
            entropy = torch.where(on_majority_side, deyo.entropy(view), entropy)  # The last such view counts.
        self.update(torch.where(consistent, entropy, -entropy))
        return logits

    def view(self, pixels: Tensor) -> Tensor:
        """One view of each uint8 image [B, 3, H, W], each with its own draw."""
        return deyo.views.rand_augment_batch(pixels)
