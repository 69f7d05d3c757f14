"""From the labels in a table, which are names or numbers, to a model's outputs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pipeline.data.manifest import Manifest
from pipeline.errors import InputError, several, unknown
from pipeline.messages import say
from pipeline.packing import imagenet
from pipeline.packing.rows import Row, first_seen, folded, mixed, refuse_alike, refuse_placeholders
from pipeline.packing.sheets import whole_number

MAX_CLASSES = 100_000
LIST_THEM = "list your model's classes with --classes"


@dataclass(frozen=True)
class Labelling:
    classes: list[str]
    order: str  # Completes "Labels follow ...".
    labels: Mapping[str, int]  # By the cell.
    benchmark: str | None = None  # ImageNet, or one of its relatives.

    def manifest(self, kind: str, name: str) -> Manifest:
        if self.benchmark:
            return imagenet.manifest(self.benchmark, kind, name)
        return Manifest(kind=kind, name=name, classes=self.classes, class_order=self.order)


def label_rows(rows: Sequence[Row], names: Mapping[str, str], classes: list[str] | None, hints: list[str]) -> Labelling:
    """`names` has the class name of each number's cell, or is empty. `hints` are what the dataset is called."""
    if empty := next((row for row in rows if not row.label), None):
        raise InputError(f"{empty.where}: the label is empty. Fill it in, or remove that row.")
    seen = first_seen(rows, "label")
    if len(seen) > MAX_CLASSES:
        raise InputError(f"the rows have {len(seen):,} different labels, and the limit is {MAX_CLASSES:,}.")
    files = [row.path.rpartition("/")[2] for row in rows]
    numbers = {cell: number for cell in seen if (number := whole_number(cell)) is not None}
    if len(numbers) < len(seen) or (classes and not names and set(seen) <= set(classes)):
        return _by_name(seen, classes, files, hints)

    for cell, number in numbers.items():
        if re.fullmatch(r"\d+[.,]000", cell) and number >= 1000:
            raise InputError(f"{seen[cell]}: the label {cell} may mean {number // 1000} or {number}. Write it so.")
        if number >= MAX_CLASSES:
            raise InputError(f"{seen[cell]}: the label is {number}, and labels go from 0 to {MAX_CLASSES - 1:,}.")
    if classes:
        return _among(classes, numbers, names, seen)
    if names and (relative := _imagenet_relative(numbers, names, files, hints)):
        return relative
    if not names and imagenet.is_validation_set(files):
        imagenet.check_numbering({file: numbers[row.label] for file, row in zip(files, rows, strict=True)})
        return Labelling(imagenet.wnids(), "", numbers, "imagenet-val")
    return _by_number(numbers, names)


def label_declared(rows: Sequence[Row], declared: list[str], classes: list[str] | None, hints: list[str]) -> Labelling:
    """For a table that lists all its classes, and whose labels are positions in that list."""
    numbers = {str(number): number for number in range(len(declared))}
    seen = first_seen(rows, "label")
    if strange := next((row for row in rows if row.label not in numbers), None):
        raise InputError(
            f"{strange.where} has the label {strange.label or 'null'}, but labels go from 0 to {len(declared) - 1}. "
            "A test split whose labels are kept secret has -1 or null. Pack the validation split instead."
        )
    names = {cell: declared[numbers[cell]] for cell in seen}
    if classes:
        if not (labels := _found_by_name(classes, names)) and len(classes) != len(declared):
            raise InputError(
                f"--classes lists {len(classes):,} classes, but not under the names of the {len(declared):,} in the "
                f"file: {several(declared, 5)}. Use those names, or leave --classes out."
            )
        return Labelling(classes, "", labels or _by_position(classes, numbers, names))
    files = [row.path.rpartition("/")[2] for row in rows]
    benchmark = imagenet.recognise(sorted(declared), files, hints)
    if benchmark and declared == imagenet.wnids():  # ImageNet-R and -A may list all 1,000, and use only their own.
        used = {cell: numbers[cell] for cell in seen}
        if relative := _imagenet_relative(used, names, files, hints):
            return relative
    is_theirs = benchmark and imagenet.classes_of(benchmark) == declared
    _warn_of_order(declared)
    return Labelling(declared, "the class names in the file", numbers, benchmark if is_theirs else None)


def paired(rows: Sequence[Row], names: Sequence[str]) -> dict[str, str]:
    """The name that goes with each label, if every row agrees and no two classes share one. Otherwise nothing."""
    pairs = list(dict.fromkeys((row.label, name) for row, name in zip(rows, names, strict=True)))
    classes = {(whole_number(cell), name) for cell, name in pairs}
    one_to_one = len(classes) == len(dict(classes)) == len({name for _, name in classes})
    return dict(pairs) if one_to_one and all(name and whole_number(name) is None for _, name in pairs) else {}


def _imagenet_relative(
    numbers: dict[str, int], names: Mapping[str, str], files: list[str], hints: list[str]
) -> Labelling | None:
    """If the names are wnids, numbered as a model has them. ImageNet-R and -A may count their own 200 or all 1,000."""
    if benchmark := imagenet.recognise(sorted(set(names.values())), files, hints):
        wnids = imagenet.classes_of(benchmark)
        by_wnid = _found_by_name(wnids, names)
        if by_wnid and numbers in (by_wnid, _found_by_name(imagenet.wnids(), names)):
            return Labelling(wnids, "", by_wnid, benchmark)
    return None


def _by_name(seen: dict[str, str], classes: list[str] | None, files: list[str], hints: list[str]) -> Labelling:
    benchmark = None if classes else imagenet.recognise(sorted(seen), files, hints)
    names = classes or (imagenet.classes_of(benchmark) if benchmark else _own_classes(seen))
    labels = {name: label for label, name in enumerate(names)}
    if stranger := next((cell for cell in seen if cell not in labels), None):
        lacking = f"it is not a class of {benchmark}" if benchmark else "--classes does not list its label"
        raise InputError(f"{seen[stranger]}: {lacking}: {unknown('class', stranger, labels)}")
    if classes and (unused := [name for name in classes if name not in seen]):
        say(f"{len(unused)} of the {len(classes)} listed classes have no images, such as {unused[0]!r}")
    return Labelling(names, "sorted class names", labels, benchmark)


def _own_classes(seen: dict[str, str]) -> list[str]:
    if len(seen) < 2:
        raise InputError(f"found one class only, {next(iter(seen))!r}. Please {LIST_THEM}.")
    has_numbers = any(whole_number(cell) is not None for cell in seen)
    if has_numbers or all(re.fullmatch(r"[-−+(]?[\d.,]+[-)]?", cell) for cell in seen):
        raise mixed(seen, "label", f", or, if it is a class's name, {LIST_THEM}")
    refuse_alike(seen, "label", f", or, if they are different classes, {LIST_THEM}")
    refuse_placeholders(seen, "label", f". If it is a class, {LIST_THEM}")
    return sorted(seen)


def _among(classes: list[str], numbers: dict[str, int], names: Mapping[str, str], seen: dict[str, str]) -> Labelling:
    """Numbers beside --classes. A class is found by its name if it has one there, and otherwise by its position."""
    as_names = {cell: str(number) for cell, number in numbers.items()}
    if labels := _found_by_name(classes, names) or _found_by_name(classes, as_names):
        return Labelling(classes, "", labels)
    lowest, highest = min(numbers.values()), max(numbers, key=numbers.__getitem__)
    if lowest >= 1 and numbers[highest] == len(classes):
        numbers = _from_one(numbers)
    elif numbers[highest] >= len(classes):
        raise InputError(f"{seen[highest]}: the label is {highest}, but --classes lists only {len(classes)} classes.")
    elif lowest:
        say("No image has the label 0. A model's first output is label 0, so labels that start at 1 are off by one.")
    return Labelling(classes, "", _by_position(classes, numbers, names))


def _found_by_name(classes: list[str], names: Mapping[str, str]) -> dict[str, int]:
    labels = {name: label for label, name in enumerate(classes)}
    return {cell: labels[name] for cell, name in names.items()} if set(names.values()) <= set(labels) else {}


def _by_position(classes: list[str], numbers: dict[str, int], names: Mapping[str, str]) -> dict[str, int]:
    """Keep the numbers, unless a name shows that the model's order is another."""
    listed = set(map(folded, classes))
    for cell, name in sorted(names.items()):
        if folded(name) in listed and folded(name) != folded(there := classes[numbers[cell]]):
            raise InputError(
                f"the label {cell} is {name!r} in the data, but {there!r} in --classes. To match the classes by "
                f"name, --classes must list these too: {several(sorted(set(names.values()) - set(classes)))}."
            )
    return numbers


def _by_number(numbers: dict[str, int], names: Mapping[str, str]) -> Labelling:
    used, order = sorted(set(numbers.values())), "the numbers in the table"
    if len(used) < 2:
        raise InputError(f"found one class only, {used[0]}. Please {LIST_THEM}.")
    if used == list(range(1, len(used) + 1)):  # If class 0 is only absent, no model has the number of outputs.
        numbers, order = _from_one(numbers), f"{order}, less 1"
    elif used[0]:
        raise InputError(
            f"the labels ({several(used, 5)}) have no 0 and leave numbers out, so they may start at 0 or at 1. "
            f"Please {LIST_THEM}."
        )
    elif unused := sorted(set(range(used[-1])) - set(used)):
        say(f"Labels go from 0 to {used[-1]}, and these have no images: {several(unused)}")
    known = {numbers[cell]: name for cell, name in names.items()}
    classes = [known.get(label, str(label)) for label in range(max(numbers.values()) + 1)]
    _warn_of_order(classes)
    return Labelling(classes, order, numbers)


def _warn_of_order(classes: list[str]) -> None:
    """Numbers and wnids have an order of their own, which a model is more likely to follow than the table's."""
    own = [int(name.lstrip("n")) for name in classes if name.isdecimal() or imagenet.WNID.fullmatch(name)]
    if len(own) == len(classes) and own != sorted(own):
        say(
            f"warning: the table numbers the classes in the order {several(classes, 5)}. If your model has them in "
            "ascending order, as ImageNet's models do, list them so with --classes."
        )


def _from_one(numbers: dict[str, int]) -> dict[str, int]:
    say("The labels start at 1. A model's first output is label 0, so 1 is subtracted from each.")
    return {cell: number - 1 for cell, number in numbers.items()}
