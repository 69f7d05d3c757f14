"""How a model's images are normalised, for the methods that work on pixels."""

from collections.abc import Sequence

import torch
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from deyo.architectures import is_of_transformers


def mean_and_std(
    model: nn.Module, mean: Sequence[float] | None, std: Sequence[float] | None, like: Tensor
) -> tuple[Tensor, Tensor] | None:
    """The mean and std as [channels, 1, 1]: those given, else timm's for the model, else ImageNet's.

    None for a model of transformers that lacks either, since those differ too much for a default.
    """
    known = {"mean": IMAGENET_DEFAULT_MEAN, "std": IMAGENET_DEFAULT_STD}
    known |= getattr(model, "pretrained_cfg", None) or {}
    columns = (
        _per_channel("mean", known["mean"] if mean is None else mean).to(like, copy=True),
        _per_channel("std", known["std"] if std is None else std).to(like, copy=True),
    )
    return None if is_of_transformers(model) and (mean is None or std is None) else columns


def _per_channel(name: str, values: Sequence[float]) -> Tensor:
    column = torch.as_tensor(values, dtype=torch.float64).reshape(-1, 1, 1)
    if not len(column) or not column.isfinite().all() or (name == "std" and not (column > 0).all()):
        raise ValueError(f"{name} needs a finite number for each channel, and std a positive one, not {values}.")
    return column
