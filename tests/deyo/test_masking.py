"""A ViT's attention and its passes with fewer patches, against each library's own layers."""

import copy
import functools

import pytest
import timm
import torch
from torch import nn

import deyo
from tests.deyo.support import CLASS_NAMES, assert_identical, build, images, tiny_clip
from tests.deyo.test_libraries import model_of

TIMM = {"img_size": (48, 64), "embed_dim": 8, "depth": 2, "num_heads": 2, "num_classes": 5}


def of_timm(**kwargs):
    model = timm.create_model("vit_tiny_patch16_224", **TIMM | kwargs)
    attention = model.blocks[-1].attn
    attention.fused_attn = False
    nn.init.normal_(attention.qkv.weight)
    return model, model.blocks, model.num_prefix_tokens, (attention.attn_drop, lambda layer, inputs, scores: scores)


def of_torchvision():
    import torchvision

    model = torchvision.models.VisionTransformer(48, 16, 2, 2, 8, 8, num_classes=5)
    nn.init.normal_(model.heads.head.weight)

    def scores(layer, inputs, output):
        return layer.forward(*inputs, average_attn_weights=False)[1]

    return model, model.encoder.layers, 1, (model.encoder.layers[-1].self_attention, scores)


def of_transformers(name, prefix):
    like = model_of(name)
    config = copy.deepcopy(like.config)
    config.num_attention_heads = 2
    model = type(like)(config)
    model.set_attn_implementation("eager")
    blocks = model.base_model.layers
    return model, blocks, prefix, (blocks[-1].attention, lambda layer, inputs, output: output[1])


def of_clip():
    model = deyo.ZeroShot(tiny_clip(), CLASS_NAMES)
    blocks = model.visual.transformer.resblocks
    blocks[-1].attn.use_sdpa = False
    return model, blocks, 1, (blocks[-1].attn.attn_drop, lambda layer, inputs, scores: scores)


VITS = {
    "timm": (of_timm, (48, 64)),
    "timm-registers": (functools.partial(of_timm, reg_tokens=2, qk_norm=True, pre_norm=True), (48, 64)),
    "torchvision": (of_torchvision, (48, 48)),
    "transformers": (functools.partial(of_transformers, "vit", 1), (48, 64)),
    "distilled": (functools.partial(of_transformers, "distilled", 2), (48, 64)),
    "clip": (of_clip, (64, 64)),
}


@pytest.mark.parametrize(("make", "size"), VITS.values(), ids=VITS)
def test_the_attention_is_the_librarys_and_dropped_patches_never_reach_the_blocks(make, size):
    with deyo.seeded(0):
        model, blocks, prefix, (layer, read) = make()
    batch, scores, tokens = images(3, size).double(), [], []
    vit = deyo.MaskedViT(deyo.Source(model.double().eval()).model)
    with (
        layer.register_forward_hook(lambda *arguments: scores.append(read(*arguments))),
        blocks[0].register_forward_pre_hook(lambda _, inputs: tokens.append(inputs[0])),
    ):
        plain = getattr(output := model(batch), "logits", output)
    logits, attention = vit.logits_and_attention(batch)
    expected = scores[0][:, :, 0, prefix:].mean(1)
    torch.testing.assert_close([logits, attention], [plain, expected], atol=1e-6, rtol=0)
    assert attention.std() > 1e-3 and not attention.requires_grad

    patches = torch.tensor([[0, 5], [7, 2], [3, 4]])
    kept = torch.stack([tokens[0][row, [*range(prefix), *(prefix + patches[row])]] for row in range(3)])
    with blocks[0].register_forward_pre_hook(lambda _, inputs: (kept, *inputs[1:])):
        masked = getattr(output := model(batch), "logits", output)
    torch.testing.assert_close(vit(batch, patches), masked)
    assert not torch.allclose(masked, plain)
    assert_identical(vit.model(batch), logits)  # No hook is left.

    method = build(deyo.REM, model, views=2)
    torch.testing.assert_close(method(batch), plain)
    assert (method.forward_images, method.backward_images) == (9, 9)


def test_another_kind_of_attention_is_refused():
    with pytest.raises(ValueError, match="ordinary attention"):
        deyo.REM(timm.create_model("vit_tiny_patch16_224", **TIMM, attn_layer="diff"))


@pytest.mark.parametrize("vision", [{"pool_type": "avg"}, {"qk_norm": True}])
def test_so_is_a_clip_that_pools_its_patches_or_has_other_blocks(vision):
    sizes = {"image_size": 32, "patch_size": 16, "width": 8, "head_width": 4, "layers": 2}
    clip = pytest.importorskip("open_clip").CLIP(8, sizes | vision, {"width": 8, "heads": 2, "layers": 1})
    with pytest.raises(ValueError, match="needs a ViT"):
        deyo.REM(deyo.ZeroShot(clip, CLASS_NAMES))
