"""Extra input tokens for a ViT, and the features of each of its blocks."""

from contextlib import ExitStack

import torch
from torch import Tensor, nn

from deyo import passes
from deyo.architectures import only_vit
from deyo.zero_shot import ZeroShot


class PromptedViT:
    """Runs a method's model, which is or holds a ViT of timm, torchvision or transformers. Make it in `setup`.

    Its passes are counted, and have the stream's classes and precision. They use hooks, so they are not compiled.
    """

    def __init__(self, model: nn.Module) -> None:
        if isinstance(model, ZeroShot):
            raise ValueError(
                "This method needs a ViT whose class token goes straight into the classifier, and CLIP projects and "
                "normalises it first. Use a model such as vit-base-ln."
            )
        self.model, vit = model, only_vit(model)
        self.entry, self.norms, self.width, self.patch_size = vit.entry, vit.norms, vit.width, vit.patch_size
        self.checked = False

    def __call__(self, images: Tensor, tokens: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Pass images [B, 3, H, W] with `tokens` [T, D] after the class token. They get no position embedding.

        Returns the logits [B, C] and the features [B, blocks, D]. A block's feature is its class token after the
        next norm, so the last one is the classifier's input.
        """
        features: list[Tensor] = []

        def insert(layer: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            assert tokens is not None
            x = inputs[0]
            return torch.cat([x[:, :1], tokens.to(x.dtype).expand(len(x), -1, -1), x[:, 1:]], 1), *inputs[1:]

        def keep(layer: nn.Module, inputs: object, output: Tensor) -> None:
            features.append(output[:, 0].clone())  # A view would keep all the tokens in memory.

        with ExitStack() as hooks:
            if tokens is not None:
                hooks.enter_context(self.entry.register_forward_pre_hook(insert))
            for norm in self.norms:
                hooks.enter_context(norm.register_forward_hook(keep))
            logits = self.model(images)
        if not self.checked:  # Only once, since it waits for the device.
            self._check(features[-1])
        return logits, torch.stack(features, 1).to(logits.dtype)

    def _check(self, last: Tensor) -> None:
        """Only a pass shows what a wrapper or a head of several layers does before the classifier."""
        given = passes.current().features
        if given is not None and not torch.equal(given.flatten(1).to(last.dtype).nan_to_num(), last.nan_to_num()):
            raise ValueError(
                "This method needs a ViT whose class token goes straight into the classifier, and this "
                f"{type(self.model).__name__} changes it first, or has two heads. Fold that step into the classifier, "
                "or use a model such as vit-base-ln."
            )
        self.checked = True
