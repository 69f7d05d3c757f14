"""Refuse, with the way out, the tensors that would otherwise give a wrong number in silence."""

from collections.abc import Sequence

import torch
from torch import Tensor

# The columns that the benchmark itself stores for every image.
RESERVED_RECORDS = frozenset(
    {"position", "key", "label", "group", "corruption", "prediction", "confidence", "entropy", "nll", "top5", "logits"}
)


def images(batch: object) -> None:
    if not isinstance(batch, Tensor) or batch.ndim != 4 or not batch.is_floating_point() or not len(batch):
        raise ValueError(f"A batch must be normalised float images [B, 3, H, W] with B > 0, not {_describe(batch)}.")


def originals(given: Sequence[object], rows: int) -> None:
    if len(given) != rows:
        raise ValueError(f"The batch has {rows} images, but there are {len(given)} originals.")
    for image in given:
        if not isinstance(image, Tensor) or image.dtype != torch.uint8 or image.ndim != 3 or len(image) != 3:
            raise ValueError(
                f"An original must be uint8 [3, h, w], not {_describe(image)}. For a PIL image, that is "
                "torchvision's pil_to_tensor(image.convert('RGB'))."
            )


def logits(output: object, rows: int | None, maker: str) -> None:
    if not isinstance(output, Tensor) or output.ndim != 2 or rows not in (None, len(output)):
        raise ValueError(f"{maker} must return logits [{rows or 'B'}, C], not {_describe(output)}.")


def no_probabilities(outputs: Tensor | None, maker: str) -> None:
    """Refuse outputs [B, C] whose rows are all non-negative and sum to one. Log-probabilities are logits."""
    if outputs is None or outputs.is_meta or not outputs.is_floating_point() or outputs.shape[1] < 2:
        return
    gaps = (outputs.detach().sum(1, dtype=torch.float32) - 1).abs()
    if (outputs >= 0).all() & (gaps <= max(1e-5, torch.finfo(outputs.dtype).eps)).all():
        raise ValueError(
            f"{maker} returns probabilities, which would make entropy, NLL, ECE and every update wrong. Return the "
            "logits from before the softmax, or else `probabilities.clamp(min=1e-30).log()`."
        )


def record(name: str, column: Tensor, rows: int) -> None:
    if name in RESERVED_RECORDS:
        raise ValueError(f"The predictions already have a column {name!r}. Record under another name.")
    if column.shape not in ((), (rows,)):
        raise ValueError(
            f"The record {name!r} has shape {list(column.shape)}, but the batch has {rows} images. "
            "Give each image a value, NaN where there is none."
        )
    if name == "selected" and column.dtype != torch.bool:
        raise ValueError(f"The record 'selected' must be a mask of True and False, not {column.dtype}.")


def _describe(value: object) -> str:
    return f"{value.dtype} {list(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
