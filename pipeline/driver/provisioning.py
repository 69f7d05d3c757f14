"""Putting each model's weights into the run folder before launch."""

from collections.abc import Callable, Iterable
from pathlib import Path

from pipeline.files import Damaged
from pipeline.grid.inputs import blaming
from pipeline.messages import say
from pipeline.plan.stream import Model
from pipeline.store.folder import RunFolder
from pipeline.store.weights import StoredWeights


def provide_weights(folder: RunFolder, models: Iterable[Model], lender: Path | None = None) -> None:
    """Store each model's weights, or those that its training starts from. A damaged file is made again.

    If `lender` is a run folder with the model's weights, they are copied. So tuned.yaml runs on those it was tuned on.
    """
    for model in {model.weights: model for model in models}.values():
        own = StoredWeights(folder.path, model)
        places = [StoredWeights(home, model) for home in folder.homes]
        if any(_sound(stored, stored.load) for stored in places if stored.exists()):
            continue
        if lender and (lent := RunFolder(lender).weights(model)).exists() and (weights := _sound(own, lent.load)):
            own.save(weights)
        elif state := next(filter(None, (_sound(stored, stored.load_training) for stored in places)), None):
            if not own.in_training():
                own.save_training(state)
        else:
            from pipeline.models.network import starting_weights  # Only now is torch needed.

            with blaming(f"model {model.label}"):
                weights = starting_weights(model, folder.file)
            (own.save_training if model.recipe else own.save)(weights)


def _sound(stored: StoredWeights, load: Callable[[], bytes | None]) -> bytes | None:
    try:
        return load()
    except Damaged as damage:
        say(f"{damage}, so it is made again.")
        stored.clear()
        return None
