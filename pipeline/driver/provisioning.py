"""Putting each model's weights into the run folder before launch."""

from collections.abc import Iterable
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
        stored = StoredWeights(folder.path, model)
        try:
            if lender and not stored.exists() and (lent := StoredWeights(lender, model)).exists():
                stored.save(lent.load())
            if stored.load() if stored.exists() else stored.load_training():
                continue
        except Damaged as damage:
            say(f"{damage}, so it is made again.")
            stored.clear()
        from pipeline.models.network import starting_weights  # Only now is torch needed.

        with blaming(f"model {model.label}"):
            weights = starting_weights(model, folder.file)
        (stored.save_training if model.recipe else stored.save)(weights)
