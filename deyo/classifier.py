"""Check that a model's classifier, the layer whose input is the features, makes the logits."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from deyo import passes
from deyo.architectures import classifier_name, named_classifier
from deyo.network import Network, copy_of
from deyo.seeding import seeded

HOW_TO_NAME = (
    "Name the classifier: give the model a method `def get_classifier(self): return self.head`, where `head` is the "
    "single layer that takes the features. An nn.Identity that they pass through will do."
)


class Layout(NamedTuple):
    input_shape: torch.Size
    columns: Tensor  # For each logit, the classifier's output that it is.


class ClassifierCheck:
    """Runs once, as soon as a method has asked for the classifier and there is an image to try.

    It tries a copy of the model, so the method's own never sees the extra pass.
    """

    def __init__(self, source: nn.Module, model: nn.Module) -> None:
        self._model, self._is_checked = model, bool(named_classifier(source))
        self._tried = model if self._is_checked else source  # A guess is judged before a method has added hooks.
        self._layout: Layout | None = None
        self.wants_features = self.wants_head = False

    def run(self) -> None:
        is_due = (self.wants_features and not self._is_checked) or (self.wants_head and not self._layout)
        if is_due and (images := passes.current().images) is not None:
            with passes.watching(), seeded(0, device=images.device), torch.enable_grad():  # Not counted.
                self._try(images[:1].float().clone())

    def layout(self) -> Layout:
        self.run()
        if not self._layout:
            raise ValueError("A Head learns the model's classes from an image, so use it in step() or study().")
        return self._layout

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _try(self, image: Tensor) -> None:
        """Make the classifier put out numbered marks, and read from the logits what becomes of them."""
        model, name = copy_of(self._tried), str(classifier_name(self._tried))
        model.to(image.device, torch.float32)
        Network.of(model).precision = "float32"
        seen: list[tuple[torch.Size, Tensor]] = []
        heads: dict[str, torch.Size] = {}

        def mark(layer: nn.Module, inputs: tuple[Tensor, ...], keywords: dict[str, Any], output: Tensor) -> Tensor:
            seen.append(([*inputs, *keywords.values()][0].shape[1:], _marks(output).requires_grad_()))
            return seen[-1][1].clone()

        for path, layer in model.named_modules():
            if isinstance(layer, nn.Linear):
                layer.register_forward_hook(lambda _, __, output, path=path: heads.update({path: output.shape}))
        model.get_submodule(name).register_forward_hook(mark, with_kwargs=True)
        with torch.compiler.set_stance("force_eager"):  # A compiled graph would miss the hooks.
            logits = model(image)[0]
        if not self._is_checked and not (seen and _makes_logits(seen[-1][1], logits)):
            raise ValueError(
                f"This method needs the model's classifier or its features. The last linear layer of "
                f"{type(model).__name__} is {name!r}, but the logits do not come from it. {HOW_TO_NAME}"
            )
        self._tried, self._is_checked = self._model, True
        if len(seen) == 1:
            marks = seen[0][1].detach().flatten()
            columns = torch.searchsorted(marks, logits.detach().contiguous()).clamp(max=len(marks) - 1)
            self._layout = Layout(seen[0][0], columns) if torch.equal(marks[columns], logits) else None
        if self.wants_head and not self._layout:
            raise ValueError(_why_no_head(model, [path for path, shape in heads.items() if shape == heads.get(name)]))


def _marks(like: Tensor) -> Tensor:
    """They rise from -2 to 2, unevenly, so that neither clipping nor scaling can pass for a choice of classes."""
    rising = torch.linspace(-2, 2, like.numel(), device=like.device)
    return (rising + rising.square() / 11).view(like.shape)


def _makes_logits(outputs: Tensor, logits: Tensor) -> bool:
    """Whether a layer has outputs for separate classes. A temperature or a class subset may follow it."""
    if not logits.requires_grad or outputs.numel() != outputs.shape[-1]:
        return False
    if len(logits) < 2 or not logits.isfinite().all():
        return True
    first, second = (
        torch.autograd.grad(logit, outputs, retain_graph=True, materialize_grads=True)[0].flatten()
        for logit in logits[[0, -1]]
    )
    # An embedding's values each move every logit in their own way. A class's score moves its own logit alone.
    mixed = (first != 0) & (second != 0) & ~torch.isclose(first, second, rtol=0.02, atol=0)
    separate = bool(first.any() or second.any()) and int(mixed.sum()) <= 2
    return separate or (outputs.numel() == len(logits) and bool((logits.diff() >= 0).all()))


def _why_no_head(model: nn.Module, heads: list[str]) -> str:
    start = f"This method computes logits from the features with one classifier, but {type(model).__name__}"
    if len(heads) == 2:
        return (
            f"{start} combines the heads {heads[0]!r} and {heads[1]!r}, as a distilled model does. Use a model with "
            "one head, or leave this pair out with the method's `only`."
        )
    return (
        f"{start} changes the classifier's outputs by more than a choice of classes. Fold a temperature into the "
        f"classifier, and drop a log-softmax. {HOW_TO_NAME}"
    )
