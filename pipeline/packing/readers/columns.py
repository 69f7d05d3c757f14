"""Which column of a user's table holds what."""

import shlex
from collections.abc import Iterable, Mapping, Sequence

from pipeline.data.names import exact_split
from pipeline.errors import InputError, several, unknown
from pipeline.packing.readers.sheets import column_name

# For images the first name wins, since a wrong choice shows at once. For the others, two names need a decision.
USUAL_NAMES = {
    "image": (
        *("path", "file_path", "image_path", "img_path", "filename", "image_filename", "img_filename", "fname"),
        *("image_file", "img_file", "image_name", "img_name", "file", "image", "img", "image_id", "img_id", "id"),
    ),
    "label": (
        *("label", "labels", "label_id", "label_idx", "label_name", "target", "y", "category", "category_id"),
        *("class", "class_id", "class_idx", "class_index", "class_label", "class_name", "wnid", "synset"),
    ),
    "name": (),
    "domain": ("domain", "domain_name"),
    "split": ("split", "subset", "partition", "set"),
    "group": ("group", "group_id", "group_name", "subgroup"),
}
Chosen = Mapping[str, str]  # A column's name for each role. An empty one means that no column has the role.


def parse_choices(flags: Sequence[str]) -> Chosen:
    chosen = {}
    for flag in flags:
        role, equals, column = flag.partition("=")
        if not equals:
            raise InputError(f"--column takes ROLE=NAME, such as label=diagnosis, and not {flag!r}.")
        if role not in USUAL_NAMES:
            raise InputError(f"--column: {unknown('role', role, USUAL_NAMES)}")
        chosen[role] = column
    return chosen


def candidates(role: str, header: Sequence[str], chosen: Chosen) -> list[int]:
    """The positions of the columns that may have this role."""
    names = [_bare(name) for name in header]
    if role in chosen:
        return [position for position, name in enumerate(names) if name and name == _bare(chosen[role])]
    taken = {_bare(name) for name in chosen.values()}
    usual = [name for name in map(_bare, USUAL_NAMES[role]) if name in names and name not in taken]
    return [position for position, name in enumerate(names) if name in (usual[:1] if role == "image" else usual)]


def find_column(role: str, header: Sequence[str], chosen: Chosen, origin: str) -> int | None:
    """The position of the one column with this role. Only an optional role may have none."""
    found = candidates(role, header, chosen)
    if len(found) == 1:
        return found[0]
    if not found and role not in ("image", "label") and not chosen.get(role):
        return None
    raise which_column(role, [header[position] for position in found] or header, chosen, origin)


def refuse_unnamed_splits(spare: Mapping[str, Iterable[object]], chosen: Chosen, origin: str) -> None:
    """`spare` has the columns without a role, where none has that of the split."""
    for name, cells in spare.items() if "split" not in chosen else ():
        splits = set()
        for cell in cells:
            splits.add(exact_split(str(cell).strip()))
            if "" in splits:
                break
        if len(splits) > 1 and "" not in splits:
            raise InputError(
                f"the column {name!r} of {origin} seems to hold the splits. To use it, give "
                f"--column {shlex.quote(f'split={name}')}. To stream every row, give --column split=."
            )


def which_column(role: str, names: Sequence[str], chosen: Chosen, origin: str) -> InputError:
    problem = f"cannot tell which column of {origin} holds the {role}s"
    if chosen.get(role):
        problem = f"{origin} must have one column {chosen[role]!r}"
    return InputError(f"{problem}. It has: {several(filter(None, names))}. Name it with --column {role}=NAME.")


def _bare(name: str) -> str:
    return column_name(name).replace("_", "")
