"""ImageNet's classes, from timm. Importing it takes seconds, so that waits until they are needed."""

from functools import cache
from importlib.resources import files


@cache
def wnids(dataset: str = "imagenet") -> list[str]:
    """The sorted WordNet ids of "imagenet", "imagenet-r" or "imagenet-a"."""
    from timm.data.imagenet_info import ImageNetInfo

    if dataset == "imagenet":
        return sorted(ImageNetInfo().label_names())
    return sorted((files("timm.data") / f"_info/imagenet_{dataset[-1]}_synsets.txt").read_text().split())
