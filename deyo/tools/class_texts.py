"""Passes through CLIP's text tower, for methods that tune a prompt or the tower itself."""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from deyo import passes
from deyo.zero_shot import class_vectors, require_clip


class ClassTexts(nn.Module):
    """The classes' unit vectors, with gradient. Make it in `setup`, in a method that sets `uses_texts = True`.

    Without a `prompt`, the texts are the model's templates. With one, each class has the text "prompt name.", and the
    parameter `context` [words, width] stands in for the embeddings of its first tokens, one for each word.
    """

    context: nn.Parameter | None
    start: Tensor

    def __init__(self, model: nn.Module, prompt: str | None = None) -> None:
        super().__init__()
        if (clip := require_clip(model)).text is None:
            raise ValueError("A method keeps CLIP's text tower only if its class sets `uses_texts = True`.")
        words = [] if prompt is None else prompt.replace("_", " ").split()
        if prompt is not None and (not words or "{}" in prompt):
            raise ValueError(f"prompt must be the words before the class name, such as 'a photo of a', not {prompt!r}.")
        templates = [clip.tokenise(template) for template in ([" ".join([*words, "{}."])] if words else clip.templates)]
        self.prompt = prompt
        self.tower, self.templates = clip.text, nn.ModuleList(templates)
        self.count = sum(tokens.count for tokens in templates)
        if len(words) >= templates[0].shared:
            raise ValueError(f"The prompt {prompt!r} has fewer tokens than words. Use ordinary words.")
        self.register_buffer("start", self.tower.token_embedding(templates[0].ids[1 : 1 + len(words)]).detach())
        self.context = nn.Parameter(self.start.clone()) if words else None

    def forward(self, context: Tensor | None = None) -> Tensor:
        """The vectors [C, D], from `self.context` or from another of its shape."""
        if context is not None and context.shape != self.start.shape:
            raise ValueError(f"The context needs the prompt's shape, {[*self.start.shape]}, not {[*context.shape]}.")
        vectors = self._encode(self.context if context is None else context)
        passes.count_texts(vectors, forward=self.count, backward=self.count)
        return vectors

    def restart(self) -> Tensor:
        """Put the context back to the prompt's words, and return the vectors [C, D] that it then gives.

        That pass is the same every time while the tower stays as it is. So it is made once, and only run backwards.
        """
        if self.context is None:
            raise ValueError("Only ClassTexts with a prompt have a context to restart.")
        with torch.no_grad():
            self.context.copy_(self.start)
        if any(parameter.requires_grad for parameter in self.tower.parameters()):
            return self.forward()
        vectors: Tensor = _Replay.apply(self.context, self._first_pass())
        passes.count_texts(vectors, forward=0, backward=self.count)
        return vectors

    def untuned(self) -> Tensor:
        """The vectors [C, D] that `restart` would give, without gradient. The context stays as it is."""
        if self.context is None:
            raise ValueError("Only ClassTexts with a prompt have an untuned context.")
        return self._first_pass().vectors.detach().clone()

    def _first_pass(self) -> "_FirstPass":
        weights = [(id(tensor), tensor._version, tensor.device, tensor.dtype) for tensor in self.tower.parameters()]
        if self not in _FIRST_PASSES or _FIRST_PASSES[self].weights != weights:
            with torch.enable_grad():
                context = self.start.clone().requires_grad_()
                _FIRST_PASSES[self] = _FirstPass(weights, context, self._encode(context))
        return _FIRST_PASSES[self]

    def _encode(self, context: Tensor | None) -> Tensor:
        with passes.outside_image_passes():
            return class_vectors(self.tower, self.templates, context)  # type: ignore[arg-type]


class _FirstPass(NamedTuple):
    weights: Sequence[object]  # What tells whether the tower has changed since.
    context: Tensor
    vectors: Tensor


# Kept apart from the module, since a graph can be neither copied nor saved, and is no part of a method's state.
_FIRST_PASSES: weakref.WeakKeyDictionary[ClassTexts, _FirstPass] = weakref.WeakKeyDictionary()


class _Replay(torch.autograd.Function):
    """Gives a kept pass's output as if it came from `context`, which must equal that pass's input."""

    @staticmethod
    def forward(ctx: Any, context: Tensor, kept: _FirstPass) -> Tensor:
        ctx.kept = kept
        return kept.vectors.detach().clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return torch.autograd.grad(ctx.kept.vectors, ctx.kept.context, gradient, retain_graph=True)[0], None
