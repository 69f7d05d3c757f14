"""A model's classifier as a function of features, for methods that change the features or read its weights."""

from torch import Tensor

from deyo.method import Method


class Head:
    """The last step of a method's model, cut to the classes that the model's logits have. Make it in `setup`.

    It computes in the method's dtype, also when the model runs in bf16.
    """

    def __init__(self, method: Method) -> None:
        method._classifier_check.wants_head = True
        self.model, self.layer, self._layout = method.model, method.classifier, method._classifier_check.layout

    def __call__(self, features: Tensor) -> Tensor:
        """Features [n, D] to logits [n, C]."""
        layout = self._layout()
        outputs: Tensor = self.layer(features.reshape(-1, *layout.input_shape))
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
