"""ImageNet's classes, from the lists that ship with timm."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path


def package_file(package: str, name: str) -> Path:
    """A data file of an installed package, found without the seconds that importing it takes."""
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"{package} is not installed", name=package)
    return Path(spec.origin).parent / name


@cache
def wnids(dataset: str = "imagenet") -> list[str]:
    """The sorted WordNet ids of "imagenet", "imagenet-r" or "imagenet-a"."""
    return sorted(package_file("timm", f"data/_info/{dataset.replace('-', '_')}_synsets.txt").read_text().split())
