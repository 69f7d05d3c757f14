"""What a method's own code reads and calls on `self`. `method.py` builds a method and takes it through a stream."""

from typing import Any

import torch
from torch import Tensor, nn

from deyo import checks, passes
from deyo.architectures import classifier_name
from deyo.batch_size import BatchSize
from deyo.classifier import HOW_TO_NAME, ClassifierCheck
from deyo.network import Network
from deyo.settings import note_read
from deyo.state import Snapshot

_READ_ONLY = frozenset(
    {"settings", "seed", "batch_size", "device", "dtype", "learning", "source_values", "classifier", "can_update"}
    | {"records", "position", "batches", *passes.COUNTS}
)


class Toolkit(nn.Module):
    """The half of `deyo.Method` that `setup`, `study` and `step` use."""

    model: nn.Module
    settings: Any
    seed: int
    image_hw: tuple[int, int] | None
    device: torch.device
    dtype: torch.dtype
    optimizer: torch.optim.Optimizer
    position: int
    """The images before this batch, and `batches` the batches."""
    batches: int
    records: dict[str, Tensor]
    """What the latest step recorded, each [B]."""
    forward_images: int
    """The rows that the stream has sent through the model or a copy, and `backward_images` those sent back."""
    backward_images: int
    forward_texts: int
    """The texts that it has sent through CLIP's text tower, and `backward_texts` those sent back."""
    backward_texts: int
    _snapshot: Snapshot
    _deyo_size: BatchSize
    _classifier_check: ClassifierCheck
    _mean_and_std: tuple[Tensor, Tensor] | None
    _rows: int  # Of the batch in hand.

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _READ_ONLY:
            raise AttributeError(f"self.{name} belongs to deyo.Method and is read-only. Choose another name.")
        super().__setattr__(name, value)

    @property
    def batch_size(self) -> int:
        """The B of the stream. If none was given, it is 64 until the first batch arrives, and then that batch's."""
        note_read("batch_size")
        return self._deyo_size.value

    @property
    def can_update(self) -> bool:
        """False once BatchNorm has met one value per channel in this step, which rules an update out."""
        return not passes.current().met_single_value

    @property
    def learning(self) -> list[nn.Parameter]:
        """The parameters that learn. During `setup`, those that require a gradient so far."""
        fixed: list[nn.Parameter] | None = vars(self).get("learning")
        return [parameter for parameter in self.parameters() if parameter.requires_grad] if fixed is None else fixed

    @property
    def source_values(self) -> list[Tensor]:
        """The values that the parameters in `self.learning` started from. Do not change them."""
        if "_snapshot" not in vars(self):
            return [parameter.detach().clone() for parameter in self.learning]
        return [self._snapshot.initial[parameter] for parameter in self.learning]

    def update(self, losses: Tensor, *, even_if_empty: bool = False) -> bool:
        """Step on the mean of `losses`, [n] or a scalar, and say whether it did.

        With n = 0 or nothing selected there is no step. With `even_if_empty` there is one: on a scalar loss's other
        terms, or else on momentum alone.
        """
        if passes.current().frozen:
            raise ValueError(
                f"{type(self).__name__}.frozen_step must not call update(): a missed batch teaches nothing."
            )
        # The mean of no rows is a scalar too, and momentum would move the weights on its zero gradient.
        by_record = losses.ndim == 0 and "selected" in self.records and not even_if_empty
        empty = not losses.numel() or (by_record and not self.records["selected"].any())
        if (empty and not even_if_empty) or not self.can_update:
            return False
        if not empty:
            losses.mean().backward()
        if even_if_empty:
            for parameter in self.learning:
                parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        self.optimizer.step()
        self.optimizer.zero_grad()
        torch.clear_autocast_cache()  # Inside a caller's autocast it would go on serving the old weights.
        return True

    def refuse_single_images(self, message: str) -> None:
        """Call it in `setup`. A stream with a batch size of 1 is refused, also if only its first batch shows that."""
        self._deyo_size.refuse_one(message)

    @torch.no_grad()
    def restore_source(self) -> None:
        """Put the learning parameters back to their first values. The optimizer keeps its momentum."""
        for parameter, source in zip(self.learning, self.source_values, strict=True):
            parameter.copy_(source)

    def record(self, **columns: Tensor | float) -> None:
        """Keep a value for each image of this batch, as [B] or one value for all. Each name becomes a column."""
        for name, values in columns.items():
            column = values.detach() if isinstance(values, Tensor) else torch.full((), values, device=self.device)
            checks.record(name, column, self._rows)
            self.records[name] = column.expand(self._rows).clone()

    @property
    def classifier(self) -> nn.Module:
        """The layer that the model names with `get_classifier()`, or else its last linear layer."""
        if (name := classifier_name(self.model)) is None:
            raise ValueError(
                f"{type(self).__name__} reads the input of the model's last linear layer, and "
                f"{type(self.model).__name__} has none. {HOW_TO_NAME}"
            )
        self.__ask_for_features()
        return self.model.get_submodule(name)

    def logits_and_features(self, images: Tensor, model: nn.Module | None = None) -> tuple[Tensor, Tensor]:
        """One pass through `self.model` or a copy of it: the logits [B, C] and the classifier's input [B, D]."""
        self.__ask_for_features()
        if hasattr(model := self.model if model is None else model, "_orig_mod"):
            Network.of(model)  # What torch.compile returns loses its wrapper when it is copied.
        logits = model(images)
        if (features := passes.current().features) is None:
            raise ValueError(f"The model did not call its classifier, {self.classifier}, from step() or study().")
        return logits, features.flatten(1).to(logits.dtype)

    def denormalise(self, images: Tensor) -> Tensor:
        """Normalised images [..., 3, H, W] as floats in [0, 1]."""
        mean, std = self.__ask_for_pixels()
        return images * std + mean

    def to_pixels(self, images: Tensor) -> Tensor:
        """Normalised images [..., 3, H, W] as the uint8 pixels that they were made from."""
        return self.denormalise(images).mul(255).round().clamp(0, 255).to(torch.uint8)

    def normalise(self, pixels: Tensor) -> Tensor:
        """Pixels [..., 3, H, W], uint8 or floats in [0, 1], as input for the model."""
        mean, std = self.__ask_for_pixels()
        scaled = pixels.to(self.dtype) / 255 if pixels.dtype == torch.uint8 else pixels.to(self.dtype)
        return (scaled - mean) / std

    def __ask_for_features(self) -> None:
        self._classifier_check.wants_features = True
        self._classifier_check.run()

    def __ask_for_pixels(self) -> tuple[Tensor, Tensor]:
        if self._mean_and_std is None:
            raise ValueError(
                f"{type(self).__name__} works on pixels, and a model of transformers does not say how its images are "
                "normalised. Pass mean=processor.image_mean and std=processor.image_std."
            )
        return self._mean_and_std
