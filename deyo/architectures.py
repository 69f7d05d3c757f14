"""Where a model's parts lie: as their libraries build them, or by a default for any other model.

transformers and open_clip are never imported. Their classes are known by their names.
"""

import weakref
from typing import Any, NamedTuple

import timm.models
import torchvision.models
from timm.models.vision_transformer import Attention, Block  # type: ignore[attr-defined]
from torch import Tensor, nn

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
    prefix: int  # The tokens before the patches: the class token, and any registers or distillation token.
    attention: nn.Module | None  # The last block's, if `queries_and_keys` knows its kind.


def only_vit(model: nn.Module) -> PlainViT:
    """The parts of the one plain ViT that a model is or holds."""
    if len(found := [vit for vit in map(plain_vit, model.modules()) if vit]) != 1:
        raise ValueError(
            "This method needs a ViT of timm, torchvision or transformers, with ordinary blocks, that classifies "
            f"from its class token. This {type(model).__name__} is not one. Use a model such as vit-base-ln."
        )
    return found[0]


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
            attention = blocks[-1].attn if type(blocks[-1].attn).forward is Attention.forward else None
            patch_size = model.patch_embed.patch_size
            return PlainViT(model.norm_pre, norms, model.embed_dim, patch_size, model.num_prefix_tokens, attention)
    elif isinstance(model, torchvision.models.VisionTransformer):
        blocks = list(model.encoder.layers)
        norms = [*(block.ln_1 for block in blocks[1:]), model.encoder.ln]
        return PlainViT(blocks[0], norms, model.hidden_dim, (model.patch_size,) * 2, 1, blocks[-1].self_attention)
    elif is_of_transformers(model, "ViT", "DeiT"):
        blocks, patches = _blocks(model), model.embeddings.patch_embeddings.projection
        norms = [*(block.layernorm_before for block in blocks[1:]), model.layernorm]
        prefix = 2 if is_of_transformers(model, "DeiT") else 1
        return PlainViT(blocks[0], norms, patches.out_channels, patches.kernel_size, prefix, blocks[-1].attention)
    elif _is_of_open_clip(model, "VisionTransformer") and model.pool_type == "tok" and model.attn_pool is None:
        blocks = list(model.transformer.resblocks)
        if all(_is_of_open_clip(block, "ResidualAttentionBlock") for block in blocks):
            norms = [*(block.ln_1 for block in blocks[1:]), model.ln_post]
            return PlainViT(model.ln_pre, norms, model.transformer.width, model.patch_size, 1, blocks[-1].attn)
    return None


def queries_and_keys(attention: Any, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """What a plain ViT's attention layer makes of its input [B, N, D]: each [B, heads, N, D / heads]."""

    def by_head(values: Tensor) -> Tensor:
        return values.reshape(*values.shape[:2], -1, attention.head_dim).transpose(1, 2)

    if isinstance(attention, Attention):
        queries, keys, _ = attention.qkv(tokens).chunk(3, 2)
        return attention.q_norm(by_head(queries)), attention.k_norm(by_head(keys))
    if is_of_transformers(attention):
        return by_head(attention.q_proj(tokens)), by_head(attention.k_proj(tokens))
    # PyTorch's MultiheadAttention, which torchvision uses and open_clip's layer follows.
    queries, keys, _ = nn.functional.linear(tokens, attention.in_proj_weight, attention.in_proj_bias).chunk(3, 2)
    return by_head(queries), by_head(keys)


def _is_of_open_clip(module: nn.Module, name: str) -> bool:
    return type(module).__module__.startswith("open_clip.") and type(module).__name__ == name


def _blocks(backbone: nn.Module) -> list[Any]:
    """By their type, since transformers renames them between its releases."""
    return list(next(module for module in backbone.modules() if isinstance(module, nn.ModuleList)))
