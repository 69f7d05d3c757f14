"""What the name of a part or a class says."""

import re
import unicodedata
from collections.abc import Iterable

TRAINING, TEST, VALIDATION = "train", "test", "validation"
_SPLIT_WORDS = {TRAINING: "train(ing|val)?", TEST: "test(ing)?", VALIDATION: "(cross)?val(id|idation)?"}
_GLUED = "(set|data|list|files|images|imgs)?"  # As in UCF101's trainlist01.txt.


def splits_in(name: str) -> list[str]:
    """The splits that the words of a name mention, as in `seg_train` or `TestSet`. The first one counts."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return [split for split in _SPLIT_WORDS if any(exact_split(word) == split for word in words)]


def split_of(name: str) -> str:
    return next(iter(splits_in(name)), "")


def exact_split(name: str) -> str:
    """The split, if the name says nothing else."""
    return next((split for split, word in _SPLIT_WORDS.items() if re.fullmatch(f"(?i){word}{_GLUED}", name)), "")


def sorted_classes(names: Iterable[str], order: str) -> list[str]:
    """As torchvision's `ImageFolder` sorts its classes, or, for "natural", as timm does: 2 before 10, in any case."""

    def natural(name: str) -> list[int | str]:
        return [int(piece) if piece.isdecimal() else piece for piece in re.split(r"(\d+)", name.lower())]

    return sorted(sorted(names), key=natural) if order == "natural" else sorted(names)


def sorts_differ(names: Iterable[str]) -> str:
    """The first difference between the two sorts in words, or nothing."""
    pairs = enumerate(zip(plain := sorted(names), sorted_classes(plain, "natural"), strict=True))
    return next((f"label {i} is {a!r} in torchvision's order and {b!r} in timm's" for i, (a, b) in pairs if a != b), "")


def folded(name: str) -> str:
    """What is left of a name without its case, spaces and punctuation. The sign or point of a number stays."""
    letters = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\W_](?!\d)|(?<=[^\W\d])[\W_]", "", letters) or name


def spelled_twice(names: Iterable[str]) -> tuple[str, str] | None:
    """The first two names that differ only in their spelling."""
    first: dict[str, str] = {}
    return next(((other, name) for name in names if (other := first.setdefault(folded(name), name)) != name), None)
