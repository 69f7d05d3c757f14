"""The base class of every method: the hooks that a subclass writes, and what a caller does with it.

`toolkit.py` has what those hooks can read and call on `self`.
"""

import contextlib
import operator
import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from deyo import checks, defaults, passes, probabilities, subclass_checks
from deyo.batch_size import BatchSize
from deyo.batchnorm import use_batch_statistics
from deyo.classifier import ClassifierCheck
from deyo.clean_batches import Batches, CleanBatches
from deyo.layers import Layers, let_learn
from deyo.mean_and_std import mean_and_std
from deyo.network import Network, copy_of
from deyo.optimizer import built_schema, optimizer_for
from deyo.seeding import seeded
from deyo.settings import Schema
from deyo.settings import Settings as BaseSettings
from deyo.state import Snapshot, copy_class_attributes, unchanged
from deyo.text_tower import TextTower
from deyo.toolkit import Toolkit
from deyo.validation import NonNegative


class Method(Toolkit):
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

    _deyo_own_optimizer: bool

    def __init_subclass__(cls) -> None:
        subclass_checks.declaration(cls, Method)
        for promise in ("uses_order", "uses_seed"):  # A subclass may break its parent's promise without knowing.
            setattr(cls, promise, vars(cls).get(promise, True))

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
        schema = Schema(type(self))
        image_hw = None if "image_hw" in schema.fields else settings.pop("image_hw", None)
        like = next((p for p in model.parameters() if p.is_floating_point()), torch.empty(0))
        self._deyo_size = BatchSize(batch_size, settings, matters=self.uses_order)
        vars(self).update(settings=schema.resolve(model, settings, self.batch_size), records={})
        vars(self).update(seed=operator.index(seed), device=like.device, dtype=like.dtype)
        vars(self).update(dict.fromkeys(passes.COUNTS, 0), position=0, batches=0)
        self._deyo_shared = schema.shared_values(settings)
        self._rows, self.image_hw = 0, image_hw
        self._prepared: dict[str, Tensor] | None = None
        with self.__running("setup"):
            self._mean_and_std = mean_and_std(model, mean, std, like)
            self.model = copy_of(model, without=() if self.uses_texts else TextTower)
            self._classifier_check = ClassifierCheck(model, self.model)
            self.__build()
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

    # What a caller uses.

    def forward(self, images: Tensor, originals: Sequence[Tensor] | None = None) -> Tensor:
        """Adapt to the stream's next batch, normalised [B, 3, H, W], and return its logits [B, C].

        `originals` are the same images before any resizing, each uint8 [3, h, w]. By default the batch is all there is.
        """
        with self.__running(self.position) as counted:
            images = self.__accept(images)
            if originals is not None:
                checks.originals(originals, len(images))
                counted.originals = list(originals)
            logits = self.__later_batch(images) if self.position else self.__first_batch(images)
        vars(self).update({name: getattr(self, name) + getattr(counted, name) for name in passes.COUNTS})
        vars(self).update(position=self.position + len(images), batches=self.batches + 1)
        return logits.detach()

    def predict_frozen(self, images: Tensor) -> Tensor:
        """Predict a batch of any size without adapting to it. Nothing changes, except that `records` is emptied."""
        self.__check_ready()
        with (
            self.__running(f"frozen at {self.position}") as counted,
            unchanged(self, by_value=self.batches == 1) as spoilt,  # Too slow for every batch.
            torch.no_grad(),
        ):
            images, counted.frozen = self.__accept(images), True
            vars(self).update(records={}, _rows=len(images))
            logits, latest = self.frozen_step(images), counted.logits
        vars(self).update(records={})
        subclass_checks.frozen_step(self, len(images), counted, spoilt)
        checks.logits(logits, len(images), maker := f"{type(self).__name__}.frozen_step")
        if self.calibrated and logits.is_cpu:  # Elsewhere it would wait for the device.
            probabilities.refuse_from_step(logits, latest, maker)
        return logits.detach()

    def prepare(self, batches: Batches, *, at_most: int | None = None) -> None:
        """Start afresh and study the first `clean_samples` images of (normalised images, labels) batches.

        `at_most` lowers that number, to try a method or to time it.
        """
        if self.clean_samples:
            with self.__running("prepare"):
                self._snapshot.restore(self)
                wanted = min(self.clean_samples, at_most or self.clean_samples)
                with self._deyo_size.noting():
                    self.study(CleanBatches(batches, wanted, self.__accept))
                self._prepared = self._snapshot.changes(self)
            Method.reset(self)  # What `study` kept comes back without its graph, as it does in a resumed stream.

    @torch.inference_mode(False)
    def reset(self) -> None:
        """Go back to the start of the stream. What `prepare` computed is kept."""
        prepared = self._prepared
        self.__restore(prepared)
        self._prepared = prepared

    @torch.inference_mode(False)
    def state_dict(self) -> dict[str, Tensor]:  # type: ignore[override]
        """Return copies of all that has changed since the method was built, ready for safetensors."""
        return self._snapshot.changes(self)

    @torch.inference_mode(False)
    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:  # type: ignore[override]
        """Continue exactly from the `state_dict()` of a method that was built with the same arguments."""
        self.__restore(state)

    def train(self, mode: bool = True) -> Self:
        """Do nothing: a method decides the modes of its layers, whatever the loop around it calls."""
        return self

    # How that is done. Two underscores leave these names free for a subclass.

    @contextlib.contextmanager
    def __running(self, moment: int | str) -> Iterator[passes.Passes]:
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            seeded(self.seed, moment, device=self.device),
            passes.watching() as counted,
        ):
            yield counted
        passes.current().add(counted)  # A method that runs inside another is part of that one's cost.

    def __build(self) -> None:
        copy_class_attributes(self)
        Network.of(self.model)
        use_batch_statistics(self.model)
        if hasattr(self.settings, "layers"):
            let_learn(self.model, self.settings.layers)
        with self._deyo_size.noting():
            self.setup()
        self.to(self.device, None if self.dtype == torch.float32 else self.dtype)
        learning = {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}
        vars(self)["learning"] = list(learning.values())
        subclass_checks.after_setup(self, Method)
        self._deyo_own_optimizer = True  # Until `make_optimizer` calls `optimizer_for`.
        if learning:
            self.optimizer = self.make_optimizer()
        self._snapshot = Snapshot(self, self.device, learning)
        subclass_checks.all_can_learn(self._snapshot.objects, self.learning)

    def __check_ready(self) -> None:
        name = type(self).__name__
        if self.clean_samples and self._prepared is None:
            raise ValueError(
                f"{name} needs {self.clean_samples} clean images first: call prepare(batches) with (images, labels) "
                "batches. EATA needs none with fisher_weight=0."
            )
        if any((p.device, p.dtype) != (self.device, self.dtype) for p in self.learning[:1]):
            raise ValueError(f"{name} was moved after it was built. Move or cast the model first, then wrap it.")

    def __accept(self, images: Tensor) -> Tensor:
        checks.images(images)
        # Autograd cannot use a tensor that was made in inference mode, but it can use a copy.
        passes.current().images = images = images.to(self.device, self.dtype, copy=images.is_inference()).detach()
        self._classifier_check.run()
        return images

    def __first_batch(self, images: Tensor) -> Tensor:
        self.__check_ready()
        self._deyo_size.follow(self, len(images))
        logits = self.__steps(images)
        # Only once, since these wait for the device.
        probabilities.refuse_from_model(self.model, images, latest := passes.current().logits)
        if self.calibrated:
            probabilities.refuse_from_step(logits, latest, f"{type(self).__name__}.step")
        return logits

    def __later_batch(self, images: Tensor) -> Tensor:
        self._deyo_size.check_later(self, len(images))
        if self._deyo_shared.episodic:
            place = {"position": self.position, "batches": self.batches}
            Method.reset(self)
            vars(self).update(place)
        return self.__steps(images)

    def __steps(self, images: Tensor) -> Tensor:
        """The last step's logits and records. An image is `selected` if any of the steps has learnt from it."""
        selected = None
        for left in reversed(range(self._deyo_shared.steps)):
            vars(self).update(records={}, _rows=len(images))
            with self._deyo_size.noting():
                logits = self.step(images.clone() if left else images)  # A step may change its images in place.
            checks.logits(logits, len(images), f"{type(self).__name__}.step")
            if (now := self.records.get("selected")) is not None:
                now = now if self.can_update else torch.zeros_like(now)
                self.records["selected"] = selected = now if selected is None else selected | now
        return logits

    def __restore(self, state: Mapping[str, Tensor] | None) -> None:
        """A step may go back to an earlier state. It keeps its stream's size, its cost so far, and its records."""
        size, kept = self._deyo_size.value, {name: vars(self)[name] for name in (*passes.COUNTS, "records", "_rows")}
        self._snapshot.restore(self, state)
        if passes.current().images is not None:  # In a step.
            self._deyo_size.follow(self, size)
            vars(self).update(kept)
