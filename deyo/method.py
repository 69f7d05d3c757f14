"""The base class of every method, built-in or a user's."""

import contextlib
import operator
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from deyo import checks, defaults, passes, subclass_checks
from deyo.architectures import classifier_name
from deyo.batch_size import ASSUMED, follow
from deyo.batchnorm import use_batch_statistics
from deyo.classifier import HOW_TO_NAME, ClassifierCheck
from deyo.clean_batches import Batches, CleanBatches
from deyo.layers import Layers, let_learn
from deyo.mean_and_std import mean_and_std
from deyo.network import Network, copy_of
from deyo.optimizer import built_schema, optimizer_for
from deyo.seeding import seeded
from deyo.settings import Schema, note_read, noting_reads
from deyo.settings import Settings as BaseSettings
from deyo.state import Snapshot, copy_class_attributes, unchanged
from deyo.text_tower import TextTower
from deyo.validation import NonNegative

_COUNTS = ("position", "batches", "forward_images", "backward_images", "forward_texts", "backward_texts")
_OWNED = frozenset(
    {"settings", "seed", "batch_size", "device", "dtype", "learning", "source_values", "classifier", "can_update"}
    | {"records", *_COUNTS}
)


class Method(nn.Module):
    """Adapts its own copy of a model to a stream of batches. The caller's model is never changed.

    A subclass writes `step`, and may declare `Settings` and override `setup`, `study`, `frozen_step` and
    `make_optimizer`. Whatever it keeps on `self` is saved, restored and reset for it.

    Args:
        model: Maps normalised images [B, 3, H, W] to logits [B, C]. The method works on its device and in its dtype.
        seed: With the position in the stream, decides every random draw.
        batch_size: The B of the stream, which sets the default learning rate. By default, the first batch's size.
        mean, std: How the images were normalised. By default timm's values for the model, or else ImageNet's. A
            model of transformers has no default.
        image_hw: The images' height and width, for a method that needs them in `setup` and has no such setting.
        settings: Fields of `Settings`, and those that all gradient methods share. The rest get the paper's values.
    """

    class Settings(BaseSettings):
        lr: NonNegative = defaults.learning_rate
        layers: Layers = "lower"

    revision: ClassVar[int] = 1
    """Goes up when a built-in method's results change, so that stored results are not reused."""
    uses_order: ClassVar[bool] = True
    """False promises that an image's result depends on no other image, nor on the batch size. Never inherited."""
    uses_seed: ClassVar[bool] = True
    """False promises that the seed does not matter. Never inherited."""
    uses_texts: ClassVar[bool] = False
    """True keeps CLIP's text tower in `self.model`, for `ClassTexts` and for `layers`. Otherwise it is dropped."""
    uses_originals: bool = False
    """True where the method cuts views from the images at their own size, which a caller should then pass."""
    calibrated: bool = True
    """False where the outputs rank the classes, but their softmax is not meant as a probability."""
    clean_samples: int = 0
    """How many clean images `study` wants."""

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
    _deyo_own_optimizer: bool
    _deyo_relied_on: tuple[str, ...] = ()
    _deyo_needs_batches = ""

    def __init_subclass__(cls) -> None:
        subclass_checks.declaration(cls, Method)
        for promise in ("uses_order", "uses_seed"):  # A subclass may break its parent's promise without knowing.
            setattr(cls, promise, vars(cls).get(promise, True))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _OWNED:
            raise AttributeError(f"self.{name} belongs to deyo.Method and is read-only. Choose another name.")
        super().__setattr__(name, value)

    def __init__(
        self,
        model: nn.Module,
        *,
        seed: int = 0,
        batch_size: int | None = None,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        if isinstance(model, Method) or not isinstance(model, nn.Module):
            raise ValueError(f"The model must be a plain torch.nn.Module, not a {type(model).__name__}.")
        if batch_size is not None and batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}.")
        size, schema = operator.index(batch_size or ASSUMED), Schema(type(self))
        image_hw = None if "image_hw" in schema.fields else settings.pop("image_hw", None)
        like = next((p for p in model.parameters() if p.is_floating_point()), torch.empty(0))
        vars(self).update(settings=schema.resolve(model, settings, size), records={})
        vars(self).update(seed=operator.index(seed), batch_size=size, device=like.device, dtype=like.dtype)
        vars(self).update(dict.fromkeys(_COUNTS, 0))
        self._deyo_shared = schema.shared_values(settings)
        self._given_without_batch_size = settings if batch_size is None else None
        self._rows, self.image_hw = 0, image_hw
        self._prepared: dict[str, Tensor] | None = None
        with self._running("setup"):
            self._mean_and_std = mean_and_std(model, mean, std, like)
            self.model = copy_of(model, without=() if self.uses_texts else TextTower)
            self._classifier_check = ClassifierCheck(model, self.model)
            self._build()
        built_schema(self).check_names(settings)
        if words := schema.layers_fall_back(model, settings):
            warnings.warn(f"{type(self).__name__}: {words}.", stacklevel=2)

    # What a subclass writes.

    def setup(self) -> None:
        """Make the method's own modules and state. Every parameter that requires a gradient afterwards learns.

        `self.model` arrives in evaluation mode, but with batch statistics, and frozen but for the setting `layers`.
        """

    def study(self, batches: Batches) -> None:
        """Look at `clean_samples` clean images before the stream, as (images [B, 3, H, W], labels [B])."""

    def step(self, images: Tensor) -> Tensor:
        """Adapt to normalised images [B, 3, H, W] and return their logits [B, C]."""
        raise NotImplementedError

    def frozen_step(self, images: Tensor) -> Tensor:
        """The logits [B, C] of a batch that there is no time to adapt to, from one pass without gradient.

        A method that predicts with a teacher, a prompt or a changed head overrides this.
        """
        logits: Tensor = self.model(images)
        return logits

    def make_optimizer(self) -> torch.optim.Optimizer:
        return optimizer_for(self)

    def preparation_key(self) -> Hashable | None:
        """Equal keys promise that `study` leaves equal states, given one model, seed, batch size and data."""
        return None

    # What a subclass calls.

    @property
    def batch_size(self) -> int:
        """The B of the stream. If none was given, it is 64 until the first batch arrives, and then that batch's."""
        note_read("batch_size")
        return int(vars(self)["batch_size"])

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
        if "_deyo_frozen" in vars(self):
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
        self._deyo_needs_batches = message
        if vars(self)["batch_size"] == 1:
            raise ValueError(message)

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
        self._ask_for_features()
        return self.model.get_submodule(name)

    def logits_and_features(self, images: Tensor, model: nn.Module | None = None) -> tuple[Tensor, Tensor]:
        """One pass through `self.model` or a copy of it: the logits [B, C] and the classifier's input [B, D]."""
        self._ask_for_features()
        if hasattr(model := self.model if model is None else model, "_orig_mod"):
            Network.of(model)  # What torch.compile returns loses its wrapper when it is copied.
        logits = model(images)
        if (features := passes.current().features) is None:
            raise ValueError(f"The model did not call its classifier, {self.classifier}, from step() or study().")
        return logits, features.flatten(1).to(logits.dtype)

    def denormalise(self, images: Tensor) -> Tensor:
        """Normalised images [..., 3, H, W] as floats in [0, 1]."""
        mean, std = self._ask_for_pixels()
        return images * std + mean

    def to_pixels(self, images: Tensor) -> Tensor:
        """Normalised images [..., 3, H, W] as the uint8 pixels that they were made from."""
        return self.denormalise(images).mul(255).round().clamp(0, 255).to(torch.uint8)

    def normalise(self, pixels: Tensor) -> Tensor:
        """Pixels [..., 3, H, W], uint8 or floats in [0, 1], as input for the model."""
        mean, std = self._ask_for_pixels()
        scaled = pixels.to(self.dtype) / 255 if pixels.dtype == torch.uint8 else pixels.to(self.dtype)
        return (scaled - mean) / std

    # What a caller uses.

    def forward(self, images: Tensor, originals: Sequence[Tensor] | None = None) -> Tensor:
        """Adapt to the stream's next batch, normalised [B, 3, H, W], and return its logits [B, C].

        `originals` are the same images before any resizing, each uint8 [3, h, w]. By default the batch is all there is.
        """
        if self._deyo_shared.episodic and self.position:
            size, counts = self.batch_size, {name: getattr(self, name) for name in _COUNTS}
            Method.reset(self)
            with self._running("setup"):
                self._take_batch_size(size)
            vars(self).update(counts)
        with self._running(self.position) as counted:
            images = self._accept(images)
            if originals is not None:
                checks.originals(originals, len(images))
                counted.originals = list(originals)
            if not self.position:
                self._check_ready()
                with self._running("setup"):  # So that the step draws as it would with the size given.
                    self._take_batch_size(len(images))
            logits = self._steps(images)
            checks.logits(logits, len(images), f"{type(self).__name__}.step")
            if not self.position:  # Only once, since it waits for the device.
                checks.no_probabilities(counted.logits, "The model")
                checks.no_probabilities(logits if self.calibrated else None, f"{type(self).__name__}.step")
        vars(self).update(
            position=self.position + len(images),
            batches=self.batches + 1,
            forward_images=self.forward_images + counted.forward_images,
            backward_images=self.backward_images + counted.backward_images,
            forward_texts=self.forward_texts + counted.forward_texts,
            backward_texts=self.backward_texts + counted.backward_texts,
        )
        return logits.detach()

    def predict_frozen(self, images: Tensor) -> Tensor:
        """Predict a batch of any size without adapting to it. Nothing changes, except that `records` is emptied."""
        self._check_ready()
        with self._running(f"frozen at {self.position}") as counted, unchanged(self) as spoilt, torch.no_grad():
            images = self._accept(images)
            vars(self).update(records={}, _rows=len(images), _deyo_frozen=True)
            logits = self.frozen_step(images)
        vars(self).update(records={})
        subclass_checks.frozen_step(self, len(images), counted, spoilt)
        checks.logits(logits, len(images), maker := f"{type(self).__name__}.frozen_step")
        if self.calibrated and logits.is_cpu:  # Elsewhere it would wait for the device.
            checks.no_probabilities(logits, maker)
        return logits.detach()

    def prepare(self, batches: Batches, *, at_most: int | None = None) -> None:
        """Start afresh and study the first `clean_samples` images of (normalised images, labels) batches.

        `at_most` lowers that number, to try a method or to time it.
        """
        if self.clean_samples:
            with self._running("prepare"):
                self._snapshot.restore(self)
                wanted = min(self.clean_samples, at_most or self.clean_samples)
                self._noting(lambda: self.study(CleanBatches(batches, wanted, self._accept)))
                self._prepared = self._snapshot.changes(self)
            Method.reset(self)  # What `study` kept comes back without its graph, as it does in a resumed stream.

    @torch.inference_mode(False)
    def reset(self) -> None:
        """Go back to the start of the stream. What `prepare` computed is kept."""
        prepared = self._prepared
        self._snapshot.restore(self, prepared)
        self._prepared = prepared

    @torch.inference_mode(False)
    def state_dict(self) -> dict[str, Tensor]:  # type: ignore[override]
        """Return copies of all that has changed since the method was built, ready for safetensors."""
        return self._snapshot.changes(self)

    @torch.inference_mode(False)
    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:  # type: ignore[override]
        """Continue exactly from the `state_dict()` of a method that was built with the same arguments."""
        self._snapshot.restore(self, state)

    def train(self, mode: bool = True) -> Self:
        """Do nothing: a method decides the modes of its layers, whatever the loop around it calls."""
        return self

    @contextlib.contextmanager
    def _running(self, moment: int | str) -> Iterator[passes.Passes]:
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            seeded(self.seed, moment, device=self.device),
            passes.watching() as counted,
        ):
            yield counted

    def _build(self) -> None:
        copy_class_attributes(self)
        Network.of(self.model)
        use_batch_statistics(self.model)
        if hasattr(self.settings, "layers"):
            let_learn(self.model, self.settings.layers)
        self._noting(self.setup)
        self.to(self.device, None if self.dtype == torch.float32 else self.dtype)
        learning = {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}
        vars(self)["learning"] = list(learning.values())
        subclass_checks.after_setup(self, Method)
        self._deyo_own_optimizer = True  # Until `make_optimizer` calls `optimizer_for`.
        if learning:
            self.optimizer = self.make_optimizer()
        self._snapshot = Snapshot(self, self.device, learning)
        subclass_checks.all_can_learn(self._snapshot.objects, self.learning)

    def _check_ready(self) -> None:
        name = type(self).__name__
        if self.clean_samples and self._prepared is None:
            raise ValueError(
                f"{name} needs {self.clean_samples} clean images first: call prepare(batches) with (images, labels) "
                "batches. EATA needs none with fisher_weight=0."
            )
        if any((p.device, p.dtype) != (self.device, self.dtype) for p in self.learning[:1]):
            raise ValueError(f"{name} was moved after it was built. Move or cast the model first, then wrap it.")

    def _take_batch_size(self, rows: int) -> None:
        if (given := self._given_without_batch_size) is None or rows == self.batch_size or not self.uses_order:
            return
        if rows == 1 and self._deyo_needs_batches:
            raise ValueError(self._deyo_needs_batches)
        follow(self, rows, given, set(self._deyo_relied_on))

    def _noting(self, hook: Callable[[], None]) -> None:
        """Run `setup` or `study`. If the batch size is still open, keep which settings it has relied on."""
        with noting_reads() as read:
            hook()
        if self._given_without_batch_size is not None:
            self._deyo_relied_on = tuple(sorted({*self._deyo_relied_on, *read}))

    def _accept(self, images: Tensor) -> Tensor:
        checks.images(images)
        # Autograd cannot use a tensor that was made in inference mode, but it can use a copy.
        passes.current().images = images = images.to(self.device, self.dtype, copy=images.is_inference()).detach()
        self._classifier_check.run()
        return images

    def _steps(self, images: Tensor) -> Tensor:
        """The last step's logits and records. An image is `selected` if any of the steps has learnt from it."""
        selected = None
        for left in reversed(range(self._deyo_shared.steps)):
            vars(self).update(records={}, _rows=len(images))
            logits = self.step(images.clone() if left else images)  # A step may change its images in place.
            if (now := self.records.get("selected")) is not None:
                now = now if self.can_update else torch.zeros_like(now)
                self.records["selected"] = selected = now if selected is None else selected | now
        return logits

    def _ask_for_features(self) -> None:
        self._classifier_check.wants_features = True
        self._classifier_check.run()

    def _ask_for_pixels(self) -> tuple[Tensor, Tensor]:
        if self._mean_and_std is None:
            raise ValueError(
                f"{type(self).__name__} works on pixels, and a model of transformers does not say how its images are "
                "normalised. Pass mean=processor.image_mean and std=processor.image_std."
            )
        return self._mean_and_std
