"""Losses that several methods share."""

from torch import Tensor


def entropy(logits: Tensor) -> Tensor:
    """The entropy in nats of each row's softmax: [B, C] to [B]."""
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1)


def symmetric_cross_entropy(a: Tensor, b: Tensor) -> Tensor:
    """The mean of both cross-entropies between two sets of logits: [B, C] twice to [B]."""
    return -0.5 * (a.softmax(1) * b.log_softmax(1) + b.softmax(1) * a.log_softmax(1)).sum(1)
