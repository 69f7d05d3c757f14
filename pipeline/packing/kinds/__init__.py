"""The kinds of dataset that `deyo pack` reads.

Each module here is a kind, and has a function `read(sources) -> Contents`. To take a flag of `deyo pack`, give that
function the argument `classes`, `name`, `severities`, `root` or `columns`.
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
_FLAGS = {"severities": "severity", "columns": "column"}


def pack(
    kind: str,
    sources: Sequence[str],
    out: Path,
    *,
    classes: Path | None = None,
    name: str | None = None,
    severities: Sequence[int] | None = None,
    root: Path | None = None,
    columns: Sequence[str] | None = None,
    shard_megabytes: float = SHARD_MEGABYTES,
) -> "Dataset":
    """Pack the sources into `out`: a new folder, or a dataset of the same kind that is to be extended or repaired."""
    from pipeline.packing.columns import parse_choices  # NumPy and Arrow would slow `deyo --help` down.
    from pipeline.packing.recognising import naming_the_right_kind
    from pipeline.packing.staging import local_folder, write_dataset
    from pipeline.packing.text_files import read_classes

    if kind not in KINDS:
        raise InputError(unknown("kind of dataset", kind, KINDS))
    if not shard_megabytes > 0:
        raise InputError(f"the size of a shard must be above 0 megabytes, not {shard_megabytes}.")
    if not set(severities or ()) <= set(SEVERITIES):
        raise InputError(f"severities go from 1 to 5, not {[*(severities or ())]}.")  # Here `list` is a kind.
    out = local_folder(out)

    read = importlib.import_module(f"{__name__}.{kind.replace('-', '_')}").read
    understood = inspect.signature(read).parameters
    options: dict[str, object] = {"classes": classes and read_classes(Path(classes)), "severities": severities}
    options |= {"root": root, "columns": columns and parse_choices(columns)}
    if refused := [option for option, value in options.items() if value and option not in understood]:
        raise InputError(f"--{_FLAGS.get(refused[0], refused[0])} does not apply to {kind}. Leave it out.")
    given = {option: value for option, value in (options | {"name": name}).items() if value and option in understood}
    with naming_the_right_kind(kind, sources):
        contents = read([str(source) for source in sources], **given)
        if classes:
            contents.manifest.class_order = f"--classes {Path(classes).name}"
        if name and "name" not in understood:
            contents.manifest.name = name
        dataset = write_dataset(contents, out, shard_megabytes)
    for doubt in dataset.doubts:
        say(doubt)
    return dataset
