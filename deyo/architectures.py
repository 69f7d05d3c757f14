"""Where a model's parts lie: as timm, torchvision and transformers build them, or by a default for any other model.

transformers is never imported. Its classes are known by their names.
"""

import weakref
from typing import Any, NamedTuple

import timm.models
import torchvision.models
from timm.models.vision_transformer import Block
from torch import nn

from deyo.zero_shot import ZeroShot

# The backbones of transformers whose like in timm is a VisionTransformer.
_VITS = ("ViT", "DeiT", "ViTMSN", "Dinov2", "Dinov2WithRegisters", "IJepa", "CLIPVision", "SiglipVision")
_TRANSFORMERS: weakref.WeakKeyDictionary[nn.Module, bool] = weakref.WeakKeyDictionary()


def is_transformer(model: nn.Module) -> bool:
    """Attention, and more weights in linear layers than in convolutions: a ResNet with attention is still a ResNet."""
    if isinstance(model, ZeroShot):
        return is_transformer(model.visual)
    if model not in _TRANSFORMERS:
        attends = any("Attention" in type(module).__name__ for module in model.modules())
        linear, convolution = (sum(p.numel() for p in model.parameters() if p.ndim == ndim) for ndim in (2, 4))
        _TRANSFORMERS[model] = attends and linear > convolution
    return _TRANSFORMERS[model]


def is_of_transformers(module: nn.Module, *backbones: str) -> bool:
    """Whether it is of any class of that library, or of one of these, as "ViT" for `ViTModel`."""
    names = {cls.__name__ for cls in type(module).__mro__ if cls.__module__.startswith("transformers.")}
    return any(f"{backbone}Model" in names for backbone in backbones) if backbones else bool(names)


def logits_of(output: Any, model: nn.Module) -> Any:
    """transformers returns its logits among other things, and so does torchvision's Inception in training."""
    return output[0] if type(output) is tuple and is_of_transformers(model) else getattr(output, "logits", output)


def first_layer(model: nn.Module) -> nn.Module | None:
    """The first convolution of three channels. Failing that, the first convolution or linear layer."""
    layers = [layer for layer in [*model.modules()][1:] if isinstance(layer, nn.Conv2d | nn.Linear)]
    return min(layers, key=lambda layer: getattr(layer, "in_channels", None) != 3, default=None)


def classifier_name(model: nn.Module) -> str | None:
    """The layer that the model names with `get_classifier()`, as timm's do. Failing that, its last linear layer."""
    linear = [name for name, module in model.named_modules() if isinstance(module, nn.Linear)]
    return named_classifier(model) or (linear[-1] if linear else None)


def named_classifier(model: nn.Module) -> str | None:
    head = getattr(model, "get_classifier", lambda: None)()
    # Some models name a whole block. Their features are the input of the linear layer that ends it.
    if not isinstance(head, nn.Module) or any(isinstance(part, nn.Linear) for part in [*head.modules()][1:]):
        return None
    return next((str(name) for name, module in model.named_modules() if module is head), None)


def upper_layers(model: Any) -> list[nn.Module]:
    """A ResNet's last stage, or a ViT's last quarter of blocks and what follows them. None for any other module."""
    if isinstance(model, ZeroShot):
        return [*top, *filter(None, [model.text])] if (top := _upper_layers_of_clip(model.visual)) else []
    if isinstance(model, timm.models.ResNet | torchvision.models.ResNet):
        return [model.get_submodule("layer4")]
    if is_of_transformers(model, "ResNet"):
        return [model.encoder.stages[-1]]
    if isinstance(model, timm.models.VisionTransformer):
        blocks, final = list(model.blocks), [model.norm, model.fc_norm, model.attn_pool]
    elif isinstance(model, torchvision.models.VisionTransformer):
        blocks, final = list(model.encoder.layers), [model.encoder.ln]
    elif is_of_transformers(model, *_VITS):
        blocks, modules = _blocks(model), list(model.modules())
        final = modules[modules.index(blocks[-1]) :]
    else:
        return []
    return blocks[len(blocks) * 3 // 4 :] + [module for module in final if module is not None]


def _upper_layers_of_clip(tower: Any) -> list[nn.Module]:
    """Unlike timm's, the final norm of CLIP's ViT learns, as in mariodoebler/test-time-adaptation."""
    if hasattr(tower, "layer4"):
        return [tower.layer4]
    if hasattr(tower, "trunk"):  # A network of timm.
        return upper_layers(tower.trunk)
    blocks = list(tower.transformer.resblocks) if hasattr(tower, "transformer") else []
    return blocks[len(blocks) * 3 // 4 :]


class PlainViT(NamedTuple):
    entry: nn.Module  # Takes all tokens, once they have their positions.
    norms: list[nn.Module]  # For each block, the norm that follows it.
    width: int
    patch_size: tuple[int, int]


def plain_vit(model: Any) -> PlainViT | None:
    """The parts of a ViT that has ordinary blocks and classifies from its class token."""
    if isinstance(model, timm_vit := timm.models.VisionTransformer):
        own = all(
            getattr(type(model), name) is getattr(timm_vit, name) for name in ("forward_features", "forward_head")
        )
        blocks: list[Any] = list(model.blocks)
        by_token = model.global_pool == "token" and isinstance(model.fc_norm, nn.Identity)
        if own and by_token and all(isinstance(block, Block) for block in blocks):
            norms = [*(block.norm1 for block in blocks[1:]), model.norm]
            return PlainViT(model.norm_pre, norms, model.embed_dim, model.patch_embed.patch_size)
    elif isinstance(model, torchvision.models.VisionTransformer):
        blocks = list(model.encoder.layers)
        norms = [*(block.ln_1 for block in blocks[1:]), model.encoder.ln]
        return PlainViT(blocks[0], norms, model.hidden_dim, (model.patch_size, model.patch_size))
    elif is_of_transformers(model, "ViT", "DeiT"):
        blocks, patches = _blocks(model), model.embeddings.patch_embeddings.projection
        norms = [*(block.layernorm_before for block in blocks[1:]), model.layernorm]
        return PlainViT(blocks[0], norms, patches.out_channels, patches.kernel_size)
    return None


def _blocks(backbone: nn.Module) -> list[Any]:
    """By their type, since transformers renames them between its releases."""
    return list(next(module for module in backbone.modules() if isinstance(module, nn.ModuleList)))
