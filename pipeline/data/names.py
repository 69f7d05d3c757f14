"""What the name of a part or a class says."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from itertools import pairwise

TRAINING, TEST, VALIDATION = "train", "test", "validation"
_SPLIT_WORDS = {TRAINING: "train(ing|val)?", TEST: "test(ing)?", VALIDATION: "(cross)?val(id|idation)?"}
_GLUED = "(set|data|list|files|images|imgs)?"  # As in UCF101's trainlist01.txt.
# What may follow a split's word and leave it one: the end, a letter as in train_v2, or a word for data.
_FILLER = re.compile(r"\w?|and|of|tar|data|((data)?set|list|file|image|img|label|annotation|split|shard|part|fold)s?")


def splits_in(name: str, surely: bool = False) -> list[str]:
    """The splits that a name's words mention. `seg_train` and `TestSet` do so `surely`, unlike `train_station`."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    pairs = pairwise([*words, ""])
    found = {exact_split(word) for word, then in pairs if not surely or exact_split(then) or _FILLER.fullmatch(then)}
    return [split for split in _SPLIT_WORDS if split in found]


def split_of(name: str, surely: bool = False) -> str:
    return next(iter(splits_in(name, surely)), "")


def splits_of(names: Collection[str]) -> dict[str, str]:
    """The split of each name that leaves no doubt. `train_east` leaves none beside `test_west`."""
    sure = {name: split_of(name, surely=True) for name in names}
    unsure = {name: split_of(name) for name in names if split_of(name) and not sure[name]}
    return sure | unsure if len(set(unsure.values())) > 1 else sure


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
