"""Deciding how a model gets its images. Each value comes from whoever knows it, and the user is asked for the rest."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pipeline.data.dataset import Dataset
from pipeline.data.manifest import Part
from pipeline.data.preprocessing import RESIZES, Preprocessing, PreprocessingRule, Size
from pipeline.errors import InputError
from pipeline.grid.image_sizes import described, image_sizes
from pipeline.models.library import Library
from pipeline.models.presets import PAPER_PREPROCESSING

_WORDS = {stored: word for word, stored in RESIZES.items()}


@dataclass(frozen=True)
class Feeding:
    library: Library
    known: Preprocessing | None  # What the library says of the weights that the model's name stands for.
    given: Mapping[str, Any]  # By the model's entry.
    normaliser: Mapping[str, list[float]] | None  # The mean and std in its checkpoint.
    dataset: Dataset
    sizes: Sequence[Size]  # Of the test images.
    clean: Sequence[tuple[Dataset, Sequence[Part]]]  # The grid's clean dataset and probe.
    outliers: Sequence[tuple[Dataset, Sequence[Part]]]

    @cached_property
    def clean_sizes(self) -> list[Size]:
        """Outliers count where their size shows that they were not prepared as the test images were."""
        theirs = (size for pair in self.outliers for size in image_sizes(*pair) if size not in self.sizes)
        return [*(size for pair in self.clean for size in image_sizes(*pair)), *theirs]

    @property
    def base(self) -> Preprocessing:
        return self.known or replace(
            PAPER_PREPROCESSING, input_size=self.dataset.manifest.preprocessing.image_size or 224
        )

    @property
    def follows_benchmark(self) -> bool:
        """A preset is fed as in its paper, and a model that we train as it is trained. The dataset knows how."""
        return self.library.is_preset or bool(self.library.model.recipe)

    @property
    def is_users_own(self) -> bool:
        return not self.follows_benchmark and not (self.known and self.library.describes_weights)

    def of_test_images(self) -> Preprocessing:
        self._require_statement([*self.sizes, *self.clean_sizes])
        rule, was_cropped = self.dataset.manifest.preprocessing, self.dataset.manifest.resized_beforehand
        fed = self._for(rule, self.sizes, self.given)
        if was_cropped:  # An entry that describes its training has that crop in these images already.
            fed = rule.uncropped(fed, {}, self.sizes)
        if self.given.get("crop_pct", fed.crop_pct) != fed.crop_pct and not (was_cropped and self.clean_sizes):
            raise InputError(
                f"the images of {self.dataset.name} come cropped to the model's size, and `crop_pct` would crop them "
                f"again. Drop it.{'' if was_cropped else ' If you do want that, add `resize: crop`.'}"
            )
        if self.normaliser and not _normalises_alike(fed, self.normaliser):
            raise InputError(
                "its checkpoint holds the mean and std with which the saved model normalised its own input. This "
                f"network has no such layer, so the entry must do that:\n{_lines(self.normaliser)}"
            )
        return fed

    def of_clean_images(self, source: Dataset, parts: Sequence[Part]) -> Preprocessing:
        """They are fed as the test images are, unless those came resized and cropped."""
        fed, sizes = self.of_test_images(), image_sizes(source, parts)
        self._require_statement(sizes)
        if not self.dataset.manifest.resized_beforehand:
            return self._for(self.dataset.manifest.preprocessing, sizes, self.given)
        same = {"input_size": fed.input_size, "mean": fed.mean, "std": fed.std}
        return self._for(source.manifest.preprocessing, sizes, {**self.given, **same})

    def of_outliers(self, source: Dataset, parts: Sequence[Part]) -> Preprocessing | None:
        """None where the test images' own serves. Outliers of another size must end up as the test images did."""
        if set(image_sizes(source, parts)) <= set(self.sizes):
            return None
        fed = self.of_clean_images(source, parts)
        return None if fed == self.of_test_images() else fed

    def _for(self, rule: PreprocessingRule, sizes: Sequence[Size], given: Mapping[str, Any]) -> Preprocessing:
        fed = self.base
        if self.follows_benchmark:
            return rule.resolve(replace(fed, resize="shorter"), given, sizes)
        if self.is_users_own:
            interpolation = rule.settings.get("interpolation", fed.interpolation)
            fed = replace(fed, resize="shorter", crop_pct=1.0, interpolation=interpolation)
        elif rule.image_size or self._was_trained_on(sizes):  # The images are cropped already.
            fed = replace(fed, crop_pct=1.0)
        fed = replace(fed, **given)
        if sizes and "resize" not in given and all(one == other for one, other in (fed.shape, *sizes)):
            fed = replace(fed, resize="shorter")  # Squares come out the same in every way, so they share one id.
        return rule.uncropped(fed, given, sizes)

    def _was_trained_on(self, sizes: Sequence[Size]) -> bool:
        """Whether a checkpoint has left the size of the weights that it began as for the size of these images."""
        shape = replace(self.base, **self.given).shape
        return bool(self.library.model.checkpoint) and shape != self.base.shape and set(sizes) == {shape[::-1]}

    def _require_statement(self, sizes: Sequence[Size]) -> None:
        if not self.is_users_own:
            return
        missing = [f"`{key}`" for key in ("input_size", "mean", "std") if key not in self.given]
        shape = replace(self.base, **self.given).shape if "input_size" in self.given else None
        resized = not sizes or any(size[::-1] != (shape or sizes[0][::-1]) for size in sizes)
        if resized and not self.given.keys() & {"resize", "crop_pct"}:
            missing.append("`resize` or `crop_pct`")
        if missing:
            clean = f", and the clean ones {described(self.clean_sizes)}" if self.clean_sizes else ""
            raise InputError(
                "these weights are your own, so only you know how their images were prepared. The entry lacks "
                f"{', '.join(missing)}. The test images have {described(self.sizes)}{clean}. Add what is true of the "
                f"model's training, such as:{''.join(dict(self._offers(resized)).values())}"
            )

    def _offers(self, resized: bool) -> Iterator[tuple[str, str]]:
        """The usual cases, each without what the entry has already. Equal lines have equal keys."""
        rule, imagenet = self.dataset.manifest.preprocessing, PAPER_PREPROCESSING.identifying
        whole = {"input_size": [*self.sizes[0][::-1]] if len(set(self.sizes)) == 1 else 224, "resize": "both"}
        cases: dict[str, dict[str, Any]] = {
            "ImageNet's size, crop, mean and std": imagenet,
            "whole images, with ImageNet's mean and std": whole | {key: imagenet[key] for key in ("mean", "std")},
            "whole images, scaled to [-1, 1]": whole | {"mean": [0.5] * 3, "std": [0.5] * 3},
            "whole images in [0, 1], as for a network that normalises inside": whole
            | {"mean": [0] * 3, "std": [1] * 3},
        }
        if self.known:
            model = self.library.model
            cases[f"as the published weights of {model.architecture or 'this architecture'}"] = self.known.identifying
        if "mean" in rule.settings:
            cases[f"as is usual on {self.dataset.name}, and as `train` does it"] = imagenet | rule.settings
        for words, case in cases.items():
            fed = replace(self.base, **{"crop_pct": 1.0, "resize": "shorter", **case, **(self.normaliser or {})})
            fed = replace(fed, **self.given)
            stated: dict[str, Any] = {"input_size": fed.input_size}
            as_they_are = {size[::-1] for size in self.sizes} == {fed.shape}
            if as_they_are and rule.image_size:  # Then only the clean images of such a benchmark are cropped.
                stated |= {"crop_pct": fed.crop_pct} if resized else {}
            elif resized or not as_they_are or fed.crop_pct < 1:
                stated |= {"crop_pct": fed.crop_pct} if fed.crop_pct < 1 else {}
                stated |= {"resize": _WORDS[fed.resize]} if fed.resize != "shorter" or fed.crop_pct == 1 else {}
                stated |= {"interpolation": fed.interpolation} if "interpolation" in case else {}
            stated |= {"mean": fed.mean, "std": fed.std}
            lines = _lines({key: value for key, value in stated.items() if key not in self.given})
            yield lines, f"\n\n  # {words}\n{lines}"


def _normalises_alike(fed: Preprocessing, normaliser: Mapping[str, list[float]]) -> bool:
    pairs = zip((*fed.mean, *fed.std), (*normaliser["mean"], *normaliser["std"]), strict=True)
    return all(abs(ours - theirs) < 1e-3 for ours, theirs in pairs)


def _lines(settings: Mapping[str, Any]) -> str:
    return "\n".join(f"  {key}: {v if isinstance(v, str) else json.dumps(v)}" for key, v in settings.items())
