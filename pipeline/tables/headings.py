"""What the columns of parts and settings are called, so that a user's name never passes for one of ours."""

import re
from collections.abc import Iterable

from pipeline.data.corruptions import C_BAR, CORRUPTIONS, EXTRA, FAMILIES, THREE_D

AVERAGE, WHOLE = "average", "all"  # In CSV and MLflow: the mean over the parts, and a stream over several.

FAMILY = {name: family for family, names in {**FAMILIES, "Extra": EXTRA}.items() for name in names}
_TITLES = "Gauss. Shot Impul. Defoc. Glass Motion Zoom Snow Frost Fog Bright. Contr. Elastic Pixel JPEG"
SHORT = dict(zip(CORRUPTIONS + EXTRA, f"{_TITLES} Speckle G.blur Spatter Satur.".split(), strict=True))

_OURS = re.compile(
    r"average|avg\.?|all|all images|method|n|group mean|worst group|visit \d+"
    r"|.* \((domain|group|setting|visits|(visit|severity) \d+)\)",
    re.IGNORECASE,
)


def told_apart(name: str, kind: str = "domain") -> str:
    """The name itself, or "average (domain)" where it looks like a heading of ours."""
    return f"{name} ({kind})" if _OURS.fullmatch(name.strip()) else name


def setting_title(name: str, parts: Iterable[str]) -> str:
    """The name itself, or "contrast (setting)" where it looks like a corruption, one of `parts`, or a heading."""
    taken = {*parts, *SHORT, *SHORT.values(), *FAMILY.values(), *C_BAR, *THREE_D}
    if name.casefold() in {other.casefold().rstrip(".") for other in taken}:
        return f"{name} (setting)"
    return told_apart(name, "setting")
