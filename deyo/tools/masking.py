"""Which patches a ViT attends to, and passes that leave some of them out."""

import torch
from torch import Tensor, nn

from deyo.architectures import only_vit, queries_and_keys


class MaskedViT:
    """Runs a method's model, which is or holds a ViT of timm, torchvision, transformers or CLIP. Make it in `setup`.

    Its passes are counted, and have the stream's classes and precision. They use hooks, so they are not compiled.
    """

    def __init__(self, model: nn.Module) -> None:
        vit = only_vit(model)
        if vit.attention is None:
            raise ValueError(
                f"This method needs a ViT with ordinary attention, and the last block of this {type(model).__name__} "
                "has another kind. Use a model such as vit-base-ln."
            )
        self.model, self.entry, self.attention = model, vit.entry, vit.attention
        self.prefix, self.patch_size = vit.prefix, vit.patch_size

    def __call__(self, images: Tensor, patches: Tensor) -> Tensor:
        """The logits [B, C] of images [B, 3, H, W], from the patches with these indices [B, n] alone.

        The others are dropped after the position embedding. The class token stays, and so do any registers.
        """

        def drop(layer: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            x = inputs[0]
            kept = x.gather(1, (self.prefix + patches)[:, :, None].expand(-1, -1, x.shape[2]))
            return torch.cat([x[:, : self.prefix], kept], 1), *inputs[1:]

        with self.entry.register_forward_pre_hook(drop):
            logits: Tensor = self.model(images)
        return logits

    def logits_and_attention(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """A whole pass: the logits [B, C], and the class token's attention to each patch in the last block, [B, P].

        That is after the softmax, averaged over the heads, and without gradient. The patches go row by row.
        """
        tokens: list[Tensor] = []
        with self.attention.register_forward_pre_hook(lambda _, inputs: tokens.append(inputs[0])):
            logits = self.model(images)
        with torch.no_grad():  # Fused kernels keep their scores to themselves, and in bf16 many would tie.
            queries, keys = queries_and_keys(self.attention, tokens[0].to(next(self.attention.parameters()).dtype))
            scores = (queries[:, :, :1] * keys).sum(3) / keys.shape[3] ** 0.5
        return logits, scores.softmax(2).mean(1)[:, self.prefix :]
