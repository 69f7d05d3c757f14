"""A stream's scores, as result.json keeps them."""

from pipeline.plan.stream import Frozen


class Scores(Frozen):
    """All that is computed from a stream's predictions."""

    metrics: dict[str, float | None]  # accuracy, nll, worst_group_accuracy and so on. Never NaN or infinite.
    group_accuracy: dict[str, float] = {}  # Empty groups are left out.
    corruption_accuracy: dict[str, float] = {}  # For streams over several parts.
    curve: list[tuple[int, float, float | None]]  # Per window: images seen at its end, accuracy, percent selected.
    selected: int | None = None  # None where the method does not select.
    collapsed: bool = False
