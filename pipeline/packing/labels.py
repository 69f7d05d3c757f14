"""From the rows' labels to a model's outputs: `--classes`, else the data's own numbers, else its sorted names."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product, starmap

from pipeline.data.names import folded, sorted_classes, sorts_differ
from pipeline.errors import InputError, several, unknown
from pipeline.messages import say
from pipeline.packing import imagenet
from pipeline.packing.readers.classes import Lines
from pipeline.packing.rows import Row, Seen, as_numbers, check_spelling, check_values, first_seen, whole_number

MAX_CLASSES = 100_000
LIST_THEM = "list your model's classes with --classes"
_IS_ID = re.compile(rf"\d*|{imagenet.WNID.pattern}").fullmatch

Names = Mapping[str, str]  # A class's name, by the cell of its label.
Numbers = dict[str, int]  # Its number, likewise.


@dataclass(frozen=True)
class Choices:
    """The flags of `deyo pack` that bear on the labels."""

    name: str = ""
    classes: list[str] | None = None
    class_order: str | None = None
    first_label: int | None = None


@dataclass(frozen=True)
class Labelling:
    classes: list[str]
    order: str  # Completes "Labels follow ...".
    labels: Numbers
    benchmark: str = ""  # ImageNet, or one of its relatives.

    def class_of(self, row: Row) -> str:
        return self.classes[self.labels[row.label]]

    def class_names(self, rows: Sequence[Row], declared: list[str]) -> list[str] | None:
        """The source's words for the classes, where it has better ones than a number, a wnid or a folder's name."""
        words = {
            self.class_of(row): declared[int(row.label)] for row in rows if declared and _IS_ID(self.class_of(row))
        }
        words |= {self.class_of(row): row.name for row in rows if row.name}
        names = [name if _IS_ID(words.get(name, "")) else words[name] for name in self.classes]
        return names if names != self.classes else None


def label_rows(
    rows: Sequence[Row], choices: Choices, hints: list[str], declared: list[str], by_folder: bool = False
) -> Labelling:
    """`hints` are what the dataset is called. They tell ImageNet's relatives apart."""
    places = {str(number): number for number in range(len(declared))}
    if declared and (row := next((row for row in rows if row.label not in places), None)):
        raise InputError(
            f"{row.where} has the label {row.label or 'null'}, but labels go from 0 to {len(declared) - 1}. "
            "A test split whose labels are kept secret has -1 or null. Pack the validation split instead."
        )
    if row := next((row for row in rows if not row.label), None):
        raise InputError(f"{row.where}: the label is empty. Fill it in, or remove that row.")
    if len(seen := first_seen(rows, "label")) > MAX_CLASSES:
        raise InputError(f"the rows have {len(seen):,} different labels, and the limit is {MAX_CLASSES:,}.")
    _check_names(rows)
    labeller = _Labeller(rows, seen, choices, hints)
    if declared:
        return labeller.by_declared({cell: places[cell] for cell in seen}, declared)
    if not by_folder and (numbers := as_numbers(seen)):
        return labeller.by_number(numbers)
    if choices.first_label is not None:
        raise InputError("--first-label is for labels that are numbers, and these are names. Leave it out.")
    return labeller.by_name({cell: cell for cell in seen}, by_folder)


def paired(rows: Sequence[Row], role: str) -> Names:
    """Each label's `name` or `folder`, if every row agrees and no two classes share one. Otherwise nothing."""
    pairs = dict.fromkeys((row.label, getattr(row, role)) for row in rows)
    classes = {(whole_number(cell), name) for cell, name in pairs}
    one_to_one = len(classes) == len(dict(classes)) == len({name for _, name in classes})
    return dict(iter(pairs)) if one_to_one and all(name and whole_number(name) is None for _, name in pairs) else {}


class _Labeller:
    """A source gives names, numbers with a list of all its classes, or bare numbers. Each has a method."""

    def __init__(self, rows: Sequence[Row], seen: Seen, choices: Choices, hints: list[str]) -> None:
        self.rows, self.seen, self.hints = rows, seen, hints
        self.classes, self.order, self.first = choices.classes, choices.class_order, choices.first_label
        self.files = [row.file_name for row in rows]

    def by_name(self, names: Names, by_folder: bool = False, unused: Iterable[str] = ()) -> Labelling:
        seen = dict.fromkeys(unused, "the file") | {names[cell]: where for cell, where in self.seen.items()}
        benchmark = "" if self.classes else imagenet.recognise(sorted(seen), self.files, self.hints)
        is_subset = benchmark in ("imagenet-val", "imagenet-sketch") and len(seen) < imagenet.CLASSES
        if self.order and (benchmark == "imagenet" or is_subset):  # Only these classes count, as in ImageNet-100.
            benchmark = ""
        classes = self.classes or (imagenet.classes_of(benchmark) if benchmark else self._sorted(seen, by_folder))
        numbered = benchmark and all(map(str.isdecimal, seen))  # As ImageNet-V2's folders are.
        places = {str(label) if numbered else name: label for label, name in enumerate(classes)}
        if strangers := [name for name in seen if name not in places]:
            lacking = f"it is not a class of {benchmark}" if benchmark else "--classes does not list its class"
            more = f" The same goes for {several(strangers[1:])}." if strangers[1:] else ""
            raise InputError(f"{seen[strangers[0]]}: {lacking}: {unknown('class', strangers[0], places)}{more}")
        if self.classes and (absent := [name for name in classes if name not in seen]):
            if isinstance(classes, Lines) and absent[0] == classes[0] and not _IS_ID(classes[0]):
                classes.refuse_title(suspected=absent == classes[: len(absent)])
            say(f"{len(absent)} of the {len(classes)} listed classes have no images, such as {absent[0]!r}")
        order = f"--class-order {self.order}" if self.order else f"sorted {'folder' if by_folder else 'class'} names"
        return Labelling(classes, order, {cell: places[name] for cell, name in names.items()}, benchmark)

    def by_declared(self, numbers: Numbers, declared: list[str]) -> Labelling:
        if self.first:
            raise InputError("the file lists its classes, and counts them from 0. Leave --first-label out.")
        names = {cell: declared[number] for cell, number in numbers.items()}
        if self.order or (self.classes and set(names.values()) <= set(self.classes)):
            return self.by_name(names, True, declared if self.order else ())
        if self.classes and len(self.classes) != len(declared):
            raise InputError(
                f"--classes lists {len(self.classes):,} classes, but not under the names of the {len(declared):,} in "
                f"the file: {several(declared, 5)}. Use those names, or leave --classes out."
            )
        if self.classes:
            return _by_position(self.classes, numbers, [names])
        if len(declared) == imagenet.CLASSES and (relative := self._relative(numbers, names)):
            return relative  # ImageNet-R and -A may list all 1,000, and use only their own.
        return self._as_numbered(declared, "the class names in the file", numbers)

    def by_number(self, numbers: Numbers) -> Labelling:
        for cell, number in numbers.items():
            where = self.seen[cell]
            if re.fullmatch(r"\d+[.,]000", cell) and number >= 1000:
                raise InputError(f"{where}: the label {cell} may mean {number // 1000} or {number}. Write it so.")
            if number >= MAX_CLASSES:
                raise InputError(f"{where}: the label is {number}, and labels go from 0 to {MAX_CLASSES - 1:,}.")
        namings = [names for role in ("name", "folder") if (names := paired(self.rows, role))]
        digits = [{cell: cell for cell in numbers}, {cell: str(number) for cell, number in numbers.items()}]
        for names in namings if self.first else namings + digits:  # --classes may list the numbers as names.
            if set(names.values()) <= set(self.classes or ()):
                return self.by_name(names)
        if self.order and namings:
            return self.by_name(namings[0])
        if -1 in numbers.values():  # As CelebA writes no and yes.
            return self.by_declared({cell: max(number, 0) for cell, number in numbers.items()}, ["-1", "1"])
        if not self.classes:
            return self._as_imagenet(numbers, namings) or self._own_numbers(numbers, namings)
        labels = self._from_zero(numbers, len(self.classes))
        if isinstance(self.classes, Lines) and max(labels.values()) < len(self.classes) - 1:
            self.classes.refuse_title(suspected=False)
        return _by_position(self.classes, labels, namings)

    def _as_imagenet(self, numbers: Numbers, namings: list[Names]) -> Labelling | None:
        if not namings and imagenet.is_validation_set(self.files):
            first = imagenet.first_label({row.file_name: numbers[row.label] for row in self.rows})
            return Labelling(imagenet.wnids(), "", self._from_zero(numbers, imagenet.CLASSES, first), "imagenet-val")
        readings = (numbers, {cell: number - 1 for cell, number in numbers.items()})
        return next(filter(None, starmap(self._relative, product(readings, namings))), None)

    def _own_numbers(self, numbers: Numbers, namings: list[Names]) -> Labelling:
        labels = self._from_zero(numbers, None)
        known = {labels[cell]: name for names in namings[:1] for cell, name in names.items()}
        classes = [known.get(label, str(label)) for label in range(max(labels.values()) + 1)]
        if self.order and classes != sorted_classes(classes, self.order):
            raise InputError(f"--class-order sorts names, and these labels are numbers. Leave it out, or {LIST_THEM}.")
        if unused := sorted(set(range(len(classes))) - set(labels.values())):
            say(f"Labels go from 0 to {len(classes) - 1}, and these have no images: {several(unused)}")
        return self._as_numbered(classes, "the numbers in the data" + (", less 1" if labels != numbers else ""), labels)

    def _sorted(self, seen: Seen, by_folder: bool) -> list[str]:
        _check_two(list(seen))
        if not by_folder:
            check_values(seen, "label", f". If it is a class, {LIST_THEM}")
        check_spelling(seen, "label", f", or, if they are different classes, {LIST_THEM}")
        if len(garbled := list(filter(_may_be_garbled, seen))) > 1 or (garbled and "\\x" in garbled[0]):
            raise InputError(
                f"{seen[garbled[0]]}: names such as {garbled[0]!r} seem to be in another encoding than UTF-8, which "
                "leaves their order open. Save a list as UTF-8. Unpack an archive with a program that knows the "
                f"encoding, and pack the folder. If the names are right, {LIST_THEM}."
            )
        if not self.order and (difference := sorts_differ(seen)):
            raise InputError(
                f"the order of the classes is open: {difference}. If your model was trained with torchvision's "
                "ImageFolder, add `--class-order torchvision`. For timm's order, which ignores case and reads numbers, "
                f"add `--class-order natural`. For any other, {LIST_THEM}."
            )
        numbers = sorted(map(int, seen)) if all(map(str.isdecimal, seen)) else [0]
        if not self.order and numbers != list(range(min(numbers[0], 1), min(numbers[0], 1) + len(numbers))):
            raise InputError(
                f"the classes are numbers ({several(numbers, 5)}) but not 0, 1, 2 and so on, which leaves their labels "
                f"open. If they are only names, add `--class-order natural`. Otherwise {LIST_THEM}."
            )
        return sorted_classes(seen, self.order or "torchvision")

    def _from_zero(self, numbers: Numbers, count: int | None, known: int | None = None) -> Numbers:
        """`count` is the number of classes, and `known` the first label, where something else than the flag tells."""
        used = sorted(set(numbers.values()))
        if count is None:
            _check_two(used)
        # Labels 1 to n are safe to shift: if class 0 is only absent, the run finds that the model has one more output.
        evident = 0 if used[0] == 0 else 1 if used[-1] == (count or len(used)) else None
        if (first := next((one for one in (known, self.first, evident) if one is not None), None)) is None:
            raise InputError(
                f"no image has the label 0, so the labels ({several(used, 5)}) may start at 0 or at 1. "
                "Say which is your model's first output: add `--first-label 0` or `--first-label 1`."
            )
        last = first + (count or MAX_CLASSES) - 1
        if cell := next((cell for cell, number in numbers.items() if not first <= number <= last), None):
            listed = f"--classes lists only {count} classes, so " if self.classes else ""
            raise InputError(f"{self.seen[cell]}: the label is {cell}, but {listed}labels go from {first} to {last}.")
        if first:
            say("The labels start at 1. A model's first output is label 0, so 1 is subtracted from each.")
        return {cell: number - first for cell, number in numbers.items()}

    def _relative(self, numbers: Numbers, names: Names) -> Labelling | None:
        """If the names are wnids, numbered as a model has them. ImageNet-R and -A may count their 200 or all 1,000."""
        if benchmark := imagenet.recognise(sorted(set(names.values())), self.files, self.hints):
            classes = imagenet.classes_of(benchmark)
            if numbers in (own := _places(classes, names), _places(imagenet.wnids(), names)) and len(own) == len(names):
                return Labelling(classes, "", own, benchmark)
        return None

    def _as_numbered(self, classes: list[str], order: str, labels: Numbers) -> Labelling:
        benchmark = imagenet.recognise(sorted(classes), self.files, self.hints)
        theirs = imagenet.classes_of(benchmark) if benchmark and not all(map(str.isdecimal, classes)) else []
        if len(classes) == len(theirs) and classes != theirs:  # A pretrained model would fit, with every label wrong.
            raise InputError(
                f"the data numbers ImageNet's classes in an order of its own: {several(classes, 5)}. For that of "
                f"pretrained models, add `--class-order torchvision`. Otherwise {LIST_THEM}."
            )
        return Labelling(classes, order, labels, benchmark if classes == theirs else "")


def _places(classes: list[str], names: Names) -> Numbers:
    places = {name: label for label, name in enumerate(classes)}
    return {cell: places[name] for cell, name in names.items() if name in places}


def _by_position(classes: list[str], labels: Numbers, namings: list[Names]) -> Labelling:
    """Keep the numbers, unless a name shows that the model's order is another."""
    listed = set(map(folded, classes))
    for names, cell in product(namings, sorted(labels)):
        if folded(names[cell]) in listed and folded(names[cell]) != folded(there := classes[labels[cell]]):
            raise InputError(
                f"the label {cell} is {names[cell]!r} in the data, but {there!r} in --classes. To match the classes by "
                f"name, --classes must list these too: {several(sorted(set(names.values()) - set(classes)))}."
            )
    return Labelling(classes, "", labels)


def _check_names(rows: Sequence[Row]) -> None:
    first: dict[str, Row] = {}
    for row in rows:
        if row.name and (other := first.setdefault(row.label, row)).name != row.name:
            raise InputError(
                f"{row.where}: the label {row.label} is called {row.name!r}, but {other.name!r} in {other.where}. "
                "Correct one of them. If the columns mean different things, choose one with --column label=NAME."
            )


def _check_two(classes: Sequence[object]) -> None:
    if len(classes) < 2:
        raise InputError(f"found one class only, {classes[0]!r}. Please {LIST_THEM}.")


def _may_be_garbled(name: str) -> bool:
    """Bytes that are not UTF-8 are shown as escapes, or read as Windows-1252, where few words are half accents."""
    accents = sum(byte > 127 for byte in name.encode("cp1252", "ignore"))
    return bool(re.search(r"\\x[89a-f]", name)) or 2 * accents >= len(name)
