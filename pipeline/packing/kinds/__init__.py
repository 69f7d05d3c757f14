"""The kinds of dataset that `deyo pack` reads.

Each module here is a kind, and has a function `read(sources) -> Contents`. To take a flag of `deyo pack`, give that
function the argument `classes`, `name`, `severities`, `root` or `columns`. A kind that leaves the order of its
classes to a `Table` takes `choices`, which has all the flags for that. One that makes its own images has only `read()`.
"""

import importlib
import inspect
import pkgutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.data.corruptions import SEVERITIES
from pipeline.errors import InputError, unknown
from pipeline.messages import say

if TYPE_CHECKING:
    from pipeline.data.dataset import Dataset

KINDS = tuple(module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__))
SHARD_MEGABYTES = 256
CLASS_ORDERS = ("torchvision", "natural")
_FLAGS = {"severities": "severity", "columns": "column", "class_order": "class-order", "first_label": "first-label"}


def pack(
    kind: str,
    sources: Sequence[str],
    out: Path,
    *,
    classes: Path | None = None,
    class_order: str | None = None,
    first_label: int | None = None,
    name: str | None = None,
    severities: Sequence[int] | None = None,
    root: Path | None = None,
    columns: Sequence[str] | None = None,
    shard_megabytes: float = SHARD_MEGABYTES,
) -> "Dataset":
    """Pack the sources into `out`: a new folder, or a dataset of the same kind that is to be extended or repaired."""
    from pipeline.packing.labels import Choices  # NumPy and Arrow would slow `deyo --help` down.
    from pipeline.packing.readers.classes import read_classes
    from pipeline.packing.readers.columns import parse_choices
    from pipeline.packing.staging import local_folder, write_dataset
    from pipeline.packing.wrong_kind import naming_the_right_kind

    if kind not in KINDS:
        raise InputError(unknown("kind of dataset", kind, KINDS))
    if not shard_megabytes > 0:
        raise InputError(f"the size of a shard must be above 0 megabytes, not {shard_megabytes}.")
    if not set(severities or ()) <= set(SEVERITIES):
        raise InputError(f"severities go from 1 to 5, not {[*(severities or ())]}.")  # Here `list` is a kind.
    if class_order not in (None, *CLASS_ORDERS):
        raise InputError(unknown("--class-order", class_order, CLASS_ORDERS))
    if class_order and classes:
        raise InputError("--classes gives the order of the classes already. Leave --class-order out.")
    out = local_folder(out)

    read = importlib.import_module(f"{__name__}.{kind.replace('-', '_')}").read
    understood = inspect.signature(read).parameters
    choices = Choices(name or "", read_classes(Path(classes)) if classes else None, class_order, first_label)
    options: dict[str, object] = {"severities": severities or None, "root": root}
    options |= {"columns": parse_choices(columns or ()) or None}
    options |= {"choices": choices} if "choices" in understood else vars(choices)
    given = {option: value for option, value in options.items() if value not in (None, "")}
    if refused := [option for option in given if option not in (*understood, "name")]:
        raise InputError(f"--{_FLAGS.get(refused[0], refused[0])} does not apply to {kind}. Leave it out.")
    if sources and not understood:
        raise InputError(f"`{kind}` takes no source: it makes its own images.")
    sources = [str(source) for source in sources]
    with naming_the_right_kind(kind, sources):
        contents = read(sources, **{key: given[key] for key in understood if key in given}) if understood else read()
        if classes:
            contents.manifest.class_order = f"--classes {Path(classes).name}"
        if name and "name" not in understood:
            contents.manifest.name = name
        dataset = write_dataset(contents, out, shard_megabytes)
    sizes = {size for sizes in dataset.manifest.image_sizes.values() for size in sizes}
    if sizes == {(224, 224)} and dataset.is_labelled and not dataset.manifest.preprocessing.settings:
        say("All images are 224x224 px. If they are cropped already, set `crop_pct: 1`, or they get cropped again.")
    for notice in dataset.notices:
        say(notice.warning)
    return dataset
