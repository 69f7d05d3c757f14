"""Finding a network's weights in a user's checkpoint, and loading all of them or none."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

import torch
from torch import nn

from pipeline.errors import InputError, several
from pipeline.models.checkpoint_file import state_dicts
from pipeline.models.state_dicts import State, fitting, load_weights

# The weights under the first of these keys are named by the file alone. Any others are named by their key too.
_USUAL_KEYS = ("", "state_dict", "model_state_dict", "model", "net", "model_dict", "algorithm")
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")  # What DataParallel and torch.compile put into names.
_NORMALISER = {"mean": re.compile(r"(means?|mu)$"), "std": re.compile(r"(stds?|sds|sigma)$")}

T = TypeVar("T")
Convert = Callable[[State, nn.Module], State]


class Loaded(NamedTuple):
    words: str  # What was taken.
    variant: str | None = None  # Tells these weights from others in the same file.
    normaliser: dict[str, list[float]] | None = None  # The mean and std that the saved model applied by itself.


@dataclass(frozen=True)
class _Place:
    """Where a file holds a network: in the state dict under `key`, with names that begin with `prefix`."""

    key: str
    prefix: str
    tensors: State  # The whole state dict.

    @property
    def name(self) -> str:
        return ".".join(filter(None, [self.key, self.prefix.removesuffix(".")]))

    @property
    def state(self) -> State:
        return {n.removeprefix(self.prefix): value for n, value in self.tensors.items() if n.startswith(self.prefix)}

    def equals(self, other: "_Place") -> bool:
        ours, theirs = self.state, other.state
        return ours.keys() == theirs.keys() and all(torch.equal(ours[name], theirs[name]) for name in ours)


def load(
    network: nn.Module, path: Path, key: str | None = None, new_head: bool = False, convert: Convert | None = None
) -> Loaded:
    """With `new_head`, a classifier of another size keeps its fresh weights. `convert` is the model library's."""
    stored, own = state_dicts(path), _unwrapped({name: name for name in network.state_dict()})
    places = _places({where: _unwrapped(tensors) for where, tensors in stored.items()}, network)
    place = _chosen(places, key, path)
    state = place.state
    rivals = [other for other in places if other.key == place.key and not other.equals(place)]
    beside = _beside(place, [place, *rivals])
    for name in [*own][-2:]:  # DomainBed and WILDS keep the classifier beside the backbone.
        if name not in state and (part := f"classifier.{name.rpartition('.')[2]}") in beside:
            state[name] = beside.pop(part)
    normaliser = _take_normaliser(state, beside, own)
    state = {own.get(name, name): value for name, value in state.items()}

    shapes = network.state_dict()
    named_alike = (fitting(state, network) if new_head else state).items()
    if any(name in shapes and value.numel() != shapes[name].numel() for name, value in named_alike):
        convert = None  # timm would resample them, and so load the weights of another network.
    failures = []
    for attempt, versioned in _attempts(state, network, convert):
        taken = fitting(attempt, network) if new_head else attempt
        if not (problems := _try(taken, network, versioned)):
            break
        failures.append(problems)
    else:
        nearest = min(failures, key=lambda found: sum(map(len, found.values())))
        listed = "; ".join(f"{len(names)} {kind} (first: {names[0]})" for kind, names in nearest.items())
        raise InputError(
            f"the checkpoint {path} does not fit the model. Its tensors{place.name and f' under {place.name!r}'}: "
            f"{listed}. Check the model's `name` and `kwargs`, such as num_classes."
        )
    _refuse_leftovers(beside, place, key, path)
    fresh = [name for name in shapes if taken.get(name) is not attempt.get(name)]
    words = (
        path.name + (place.name and f", under {place.name!r}") + (f"; left fresh: {several(fresh)}" if fresh else "")
    )
    usual = next((each for each in _USUAL_KEYS if each in stored), None) == place.key and not rivals
    return Loaded(words, None if usual else place.name, normaliser)


def _unwrapped(tensors: dict[str, T]) -> dict[str, T]:
    plain = {_WRAPPERS.sub("", name): value for name, value in tensors.items()}
    return plain if len(plain) == len(tensors) else tensors


def _places(stored: dict[str, State], network: nn.Module) -> list[_Place]:
    """Those that hold most of the network's parameters. If none does, those that come nearest."""
    wanted = _unwrapped(dict(network.named_parameters())).keys()
    found = Counter[tuple[str, str]]()
    for key, tensors in stored.items():
        for name in tensors:
            starts = [0, *(dot.end() for dot in re.finditer(r"\.", name))]
            found.update((key, name[:start]) for start in starts if name[start:] in wanted)
    places = [place for place, count in found.most_common() if 2 * count > len(wanted)]
    if not places:  # A library may yet convert the names. They can share a prefix.
        whole = [
            (key, prefix) for (key, prefix), _ in found.most_common() if all(n.startswith(prefix) for n in stored[key])
        ]
        largest = max(map(len, stored.values()))
        prefixes = dict(reversed(whole))
        places = [(key, prefixes.get(key, "")) for key, tensors in stored.items() if 2 * len(tensors) > largest]
    order = {key: position for position, key in enumerate(_USUAL_KEYS)}
    return [_Place(*place, stored[place[0]]) for place in sorted(places, key=lambda p: order.get(p[0], len(order)))]


def _chosen(places: list[_Place], key: str | None, path: Path) -> _Place:
    if key is not None:
        plain = _WRAPPERS.sub("", f"{key}.").removesuffix(".")
        named = [place for place in places if place.name in (key, plain)]
        if not (named := named or [place for place in places if place.name.startswith(f"{key}.")]):
            names = several(repr(place.name) for place in places if place.name)
            found = f"It has them under {names}." if names else "They lie under no key, so drop `checkpoint_key`."
            raise InputError(f"the checkpoint {path} has no weights of this model under {key!r}. {found}")
        places = named
    if all(place.equals(places[0]) for place in places[1:]):
        return places[0]
    lines = "".join(f"\n  checkpoint_key: {json.dumps(place.name)}" for place in places)
    raise InputError(f"the checkpoint {path} holds several sets of weights. Add one of these to the model:{lines}")


def _beside(place: _Place, networks: list[_Place]) -> State:
    """The other tensors of its state dict. DomainBed saves each under a second name, which does not count."""
    seen = {value.data_ptr() for each in networks for value in each.state.values()}
    beside = {}
    for name, value in place.tensors.items():
        if value.data_ptr() not in seen:
            seen.add(value.data_ptr())
            beside[name] = value
    return beside


def _take_normaliser(state: State, beside: State, own: dict[str, str]) -> dict[str, list[float]] | None:
    """Take out a mean and std for each colour, if the file has them and the network has no place for them."""
    spare = beside | {name: value for name, value in state.items() if name not in own}
    names = {
        key: [name for name, value in spare.items() if value.numel() == 3 and pattern.search(name.lower())]
        for key, pattern in _NORMALISER.items()
    }
    if any(len(found) != 1 for found in names.values()):
        return None
    values = {key: (beside if name in beside else state).pop(name).flatten() for key, (name,) in names.items()}
    scale = 255 if values["mean"].max() > 1 else 1
    return {key: [round(each / scale, 6) for each in value.tolist()] for key, value in values.items()}


def _attempts(state: State, network: nn.Module, convert: Convert | None) -> Iterator[tuple[State, bool]]:
    """The tensors, and whether they are said to be of today's version. If not, PyTorch's hooks convert old names."""
    yield state, True
    yield state, False
    converted = None
    with suppress(Exception):  # A library's conversion expects its own files, and may fail on others in any way.
        converted = convert(dict(state), network) if convert else None
    if converted:
        yield converted, True


def _try(state: State, network: nn.Module, versioned: bool) -> dict[str, list[str]]:
    """Load, and return what went wrong."""
    own = network.state_dict()
    misfits = [name for name in own if name in state and state[name].shape != own[name].shape]
    shapes = [f"{name} {list(state[name].shape)}, not {list(own[name].shape)}" for name in misfits]
    state = state | {name: own[name] for name in misfits}
    try:
        result = load_weights(network, state, strict=False) if versioned else network.load_state_dict(state, False)
    except (RuntimeError, ValueError) as error:
        return {"refused": [str(error).splitlines()[-1].strip()] * len(own)}
    tied = {own[name].data_ptr() for name in own if name in state}  # safetensors holds a tied tensor once.
    optional = (*getattr(network, "optional_tensors", ()), "num_batches_tracked")
    missing = [n for n in result.missing_keys if n.rpartition(".")[2] not in optional and own[n].data_ptr() not in tied]
    problems = {"of another shape": shapes, "missing": missing, "unexpected": result.unexpected_keys}
    return {kind: names for kind, names in problems.items() if names}


def _refuse_leftovers(beside: State, place: _Place, key: str | None, path: Path) -> None:
    """They may be layers of the model that was saved, which would compute something else without them."""
    colours = [name for name, value in beside.items() if value.numel() == 3 and not re.search("loss|criterion", name)]
    if colours or (beside and key != place.name):
        whole = 'If the model needs those, name a function that builds all of it, as "file.py:function".'
        drop = "" if colours else f" If not, add `checkpoint_key: {json.dumps(place.name)}`."
        raise InputError(
            f"the checkpoint {path} has the model's tensors under {place.name!r}, and {len(beside)} others "
            f"(first: {(colours or [*beside])[0]}). {whole}{drop}"
        )
