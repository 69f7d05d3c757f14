"""The models that papers report on. The tags matter: timm's untagged names point at other, stronger weights."""

from dataclasses import replace

from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from pipeline.data.preprocessing import Preprocessing

PRESETS = {
    "resnet50-bn": "resnet50.tv_in1k",
    "resnet50-gn": "resnet50_gn.a1h_in1k",
    "vit-base-ln": "vit_base_patch16_224.augreg_in21k_ft_in1k",
    "resnet18-bn": "resnet18.tv_in1k",
    "vit-base-augreg2": "vit_base_patch16_224.augreg2_in21k_ft_in1k",
}

# OpenCLIP's names and tags. They are fed as that library says.
CLIP_PRESETS = {"clip-vit-b16": ("ViT-B-16", "openai"), "clip-rn50": ("RN50", "openai")}

# The paper feeds every model this way, also the ViT, whose weights were trained with a mean and std of 0.5.
PAPER_PREPROCESSING = Preprocessing(
    input_size=224, crop_pct=0.875, interpolation="bilinear", mean=IMAGENET_DEFAULT_MEAN, std=IMAGENET_DEFAULT_STD
)

# The presets that are not the DeYO paper's, fed as in the papers that use them.
OTHER_PREPROCESSING = {"vit-base-augreg2": replace(PAPER_PREPROCESSING, mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5))}

# The datasets on which the paper fine-tunes a preset first, with the number of epochs.
PAPER_EPOCHS = {"colored-mnist": 20, "waterbirds": 200}
