"""Find a model's classifier, the layer whose input is the features, and check that it makes the logits."""

import torch
from torch import Tensor, nn

from deyo.copying import copy_of
from deyo.seeding import seeded

HOW_TO_NAME = (
    "Name the classifier: give the model a method `def get_classifier(self): return self.head`, where `head` is the "
    "single layer that takes the features. An nn.Identity that they pass through will do."
)


def classifier_name(model: nn.Module) -> str | None:
    """The layer that the model names with `get_classifier()`, as timm's do. Failing that, its last linear layer."""
    linear = [name for name, module in model.named_modules() if isinstance(module, nn.Linear)]
    return _named_by(model) or (linear[-1] if linear else None)


def _named_by(model: nn.Module) -> str | None:
    head = getattr(model, "get_classifier", lambda: None)()
    # Some models name a whole block. Their features are the input of the linear layer that ends it.
    if not isinstance(head, nn.Module) or any(isinstance(part, nn.Linear) for part in [*head.modules()][1:]):
        return None
    return next((str(name) for name, module in model.named_modules() if module is head), None)


class ClassifierCheck:
    """Checks a guessed classifier once, as soon as a method has asked for it and there is an image to try.

    It tries a copy of the source model, so the method's own model and hooks never see the extra pass.
    """

    def __init__(self, source: nn.Module) -> None:
        self._unchecked = None if _named_by(source) else source
        self._asked = False

    def run(self, images: Tensor | None, asking: bool) -> None:
        self._asked |= asking
        if self._unchecked is None or not self._asked or images is None:
            return
        model = copy_of(self._unchecked).to(images.device).eval().requires_grad_(False)
        if (name := classifier_name(model)) and not _makes_logits(model.get_submodule(name), model, images[:1]):
            raise ValueError(
                f"This method needs the model's classifier or its features. The last linear layer of "
                f"{type(model).__name__} is {name!r}, but the logits do not come from it. {HOW_TO_NAME}"
            )
        self._unchecked = None


@torch.compiler.disable  # type: ignore[untyped-decorator]
def eager_logits(model: nn.Module, image: Tensor) -> Tensor:
    """Logits [C] for a check. A compiled graph would miss the check's hook, or be compiled anew for this one pass."""
    with torch.compiler.set_stance("force_eager"), seeded(0, device=image.device):
        logits: Tensor = model(image.clone())[0]
    return logits


@torch.enable_grad()
def _makes_logits(layer: nn.Module, model: nn.Module, image: Tensor) -> bool:
    """Whether the layer has outputs for separate classes. A temperature, a class subset or a softmax may follow it."""
    outputs: list[Tensor] = []

    def keep(layer: nn.Module, inputs: object, output: Tensor) -> Tensor:
        outputs.append(output.detach().requires_grad_())
        return outputs[-1].clone()

    layer.register_forward_hook(keep)
    logits: Tensor = eager_logits(model, image)
    if not outputs or not logits.requires_grad or outputs[-1].numel() != outputs[-1].shape[-1]:
        return False
    scores = outputs[-1].flatten()
    if len(logits) < 2 or not logits.isfinite().all():
        return True
    first, second = (
        torch.autograd.grad(logit, outputs[-1], retain_graph=True, materialize_grads=True)[0].flatten()
        for logit in logits[:2]
    )
    # An embedding's values each move every logit in their own way. A class's score moves its own logit alone.
    mixed = (first != 0) & (second != 0) & ~torch.isclose(first, second, rtol=0.02, atol=0)
    separate = bool(first.any()) and int(mixed.sum()) <= 2
    return separate or (len(scores) == len(logits) and bool((logits[scores.argsort()].diff() >= 0).all()))
