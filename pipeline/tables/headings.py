"""What the columns of parts are called, so that a user's name never passes for one of ours."""

import re

AVERAGE, WHOLE = "average", "all"  # In CSV and MLflow: the mean over the parts, and a stream over several.

_OURS = re.compile(
    r"average|avg\.?|all|all images|method|n|group mean|worst group|visit \d+"
    r"|.* \((domain|group|visits|(visit|severity) \d+)\)",
    re.IGNORECASE,
)


def told_apart(name: str, kind: str = "domain") -> str:
    """The name itself, or "average (domain)" where it looks like a heading of ours."""
    return f"{name} ({kind})" if _OURS.fullmatch(name.strip()) else name
