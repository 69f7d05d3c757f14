"""A model's classifier as a function of features, for methods that change the features or read its weights."""

import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from deyo import passes
from deyo.classifier import HOW_TO_NAME, classifier_name, eager_logits
from deyo.copying import copy_of
from deyo.method import Method


class Head:
    """The last step of a method's model, cut to the classes that the model's logits have. Make it in `setup`.

    It computes in the method's dtype, also when the model runs in bf16.
    """

    def __init__(self, method: Method) -> None:
        self.model, self.layer = method.model, method.classifier

    def __call__(self, features: Tensor) -> Tensor:
        """Features [n, D] to logits [n, C]."""
        layout = self._layout()
        outputs: Tensor = self.layer(features.reshape(-1, *layout.input_shape))
        vars(self.layer).pop("deyo_features", None)  # The model's hook took them for those of a pass.
        return outputs.flatten(1)[:, layout.columns]

    @property
    def width(self) -> int:
        """D, the number of features."""
        return self._weight().shape[1]

    @property
    def weight(self) -> Tensor:
        """A row for each class, [C, D]."""
        return self._weight()[self._layout().columns]

    def _weight(self) -> Tensor:
        weight = getattr(self.layer, "weight", None)
        if not isinstance(weight, Tensor) or weight.ndim < 2:
            raise ValueError(f"This method needs a linear classifier, and the model's is {type(self.layer).__name__}.")
        return weight.flatten(1)

    def _layout(self) -> "_Layout":
        if self.model not in _LAYOUTS:
            if (images := passes.current().images) is None:
                raise ValueError("A Head learns the model's classes from an image, so use it in step() or study().")
            _LAYOUTS[self.model] = _probe(self.model, images[:1])
        return _LAYOUTS[self.model]


class _Layout(NamedTuple):
    input_shape: torch.Size
    columns: Tensor  # For each logit, the classifier's output that it is.


# Kept apart from the method's state, so that a reset does not cost another probe.
_LAYOUTS: weakref.WeakKeyDictionary[nn.Module, _Layout] = weakref.WeakKeyDictionary()


@torch.no_grad()
def _probe(model: nn.Module, image: Tensor) -> _Layout:
    """Make a copy's classifier put out numbered marks, and read from the logits which of them arrive."""
    model, seen = copy_of(model), []

    def mark(layer: nn.Module, inputs: tuple[Tensor, ...], keywords: dict[str, Any], output: Tensor) -> Tensor:
        # Half are negative and none is whole, so that neither clipping nor scaling can pass for a choice of classes.
        marks = torch.arange(output.numel(), dtype=torch.float32, device=output.device) - output.numel() // 2 + 0.25
        seen.append(([*inputs, *keywords.values()][0].shape[1:], marks))
        return marks.view(output.shape).clone()

    model.get_submodule(str(classifier_name(model))).register_forward_hook(mark, with_kwargs=True)
    with passes.watching():  # The probe's pass is not counted.
        logits = eager_logits(model, image).float()
    if len(seen) == 1:
        ((shape, marks),) = seen
        columns = (logits - marks[0]).nan_to_num().long().clamp(0, len(marks) - 1)
        if torch.equal(marks[columns], logits):
            return _Layout(shape, columns)
    raise ValueError(
        f"This method computes logits from features, but {type(model).__name__} changes the classifier's outputs by "
        f"more than a choice of classes. Fold a temperature into the classifier, and drop a softmax. {HOW_TO_NAME}"
    )
