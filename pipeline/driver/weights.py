"""Putting each model's weights into the run folder before launch."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from pipeline.files import Damaged
from pipeline.grid.inputs import blaming
from pipeline.messages import say
from pipeline.plan.stream import Model
from pipeline.store.folder import RunFolder
from pipeline.store.weights import StoredWeights


def provide_weights(folder: RunFolder, models: Iterable[Model], lender: Path | None = None) -> None:
    """Store each model's weights, or those that its training starts from. A damaged file is made again.

    What another shard has is copied, and so are the weights in the run folder `lender`. So tuned.yaml runs on those
    it was tuned on. The shards read the whole run's weights where they lie.
    """
    for model in {model.weights: model for model in models}.values():
        own, *others = [StoredWeights(home, model) for home in folder.homes]
        if _first_sound([own, StoredWeights(folder.whole.path, model)], StoredWeights.load):
            continue
        weights = _first_sound(others, StoredWeights.load)
        if lender and not weights:
            with suppress(FileNotFoundError, Damaged):
                weights = RunFolder(lender).weights(model).load()
        if weights:
            own.save(weights)
        elif _first_sound([own], StoredWeights.load_training):
            continue
        elif state := _first_sound(others, StoredWeights.load_training):
            own.save_training(state)
        else:
            from pipeline.models.network import starting_weights  # Only now is torch needed.

            with blaming(f"model {model.label}"):
                weights = starting_weights(model, folder.file)
            (own.save_training if model.recipe else own.save)(weights)


def _first_sound(places: list[StoredWeights], load: Callable[[StoredWeights], bytes | None]) -> bytes | None:
    for stored in places:
        try:
            if data := load(stored):
                return data
        except FileNotFoundError:
            pass
        except Damaged as damage:
            say(f"{damage}, so it is made again.")
            stored.clear()
    return None
