"""Training a source model by its recipe. An epoch depends only on the state before it, so any one can be resumed."""

from contextlib import ExitStack, closing

import numpy as np
import torch
from torch import nn

from cluster import Link
from deyo.network import run_as
from pipeline.data.loader import open_images
from pipeline.errors import InputError
from pipeline.models.network import built
from pipeline.models.speed import Normaliser, speed_up
from pipeline.models.state_dicts import from_bytes, load_weights, to_bytes
from pipeline.plan.order import index_of, open_dataset
from pipeline.worker.device import prepared_device
from pipeline.worker.tasks import Epoch, TrainingTask


def train(task: TrainingTask, link: Link) -> bytes | None:
    model, recipe, state = task.model, task.model.recipe, from_bytes(task.state)
    assert recipe
    # The training's own entries have a slash, which no weight's name has.
    done, threads = int(state.pop("training/epochs", 0)), int(state.pop("training/threads", link.threads))
    dataset = open_dataset(task.data.location, [recipe.part])
    labels = torch.tensor(index_of(task.data.location, recipe.part).labels)
    with ExitStack() as stack:
        device = stack.enter_context(prepared_device(link.gpus > 0, threads))
        stack.enter_context(torch.random.fork_rng(devices=[]))
        with link.patient():
            images = stack.enter_context(open_images(dataset, [recipe.part]))
            network = stack.enter_context(built(model, link.fetch))
        network.to(device)
        load_weights(network, {name: value for name, value in state.items() if "/" not in name})
        speed_up(network, model.preprocessing.shape)
        run_as(network, dataset.kept_logits, "float32")
        normalise = Normaliser(fed := model.preprocessing, device)
        optimizer = torch.optim.SGD(network.parameters(), recipe.lr, recipe.momentum, weight_decay=recipe.weight_decay)
        for name, parameter in network.named_parameters():
            if (momentum := state.get(f"momentum/{name}")) is not None:
                optimizer.state[parameter]["momentum_buffer"] = torch.empty_like(parameter).copy_(momentum)

        network.train()
        for epoch in range(done, recipe.epochs):
            random = np.random.RandomState([recipe.seed, epoch])
            order = random.permutation(len(labels))
            if len(order) % recipe.batch_size == 1:
                order = order[:-1]  # BatchNorm cannot train on one image.
            torch.manual_seed(random.randint(2**31))
            totals = torch.zeros(2, device=device)
            augment_seed = (recipe.seed, epoch) if recipe.augment else None
            batches = images.batches(order, recipe.batch_size, fed, threads, device.type == "cuda", augment_seed)
            with closing(batches):
                for step, targets in enumerate(labels[order].to(device).split(recipe.batch_size)):
                    logits = network(normalise(next(batches)))
                    loss = nn.functional.cross_entropy(logits, targets)
                    optimizer.zero_grad()
                    loss.backward()
                    optimizer.step()
                    totals += torch.stack([loss.detach() * len(targets), (logits.argmax(1) == targets).sum()])
                    link.progress(epoch * len(labels) + step * recipe.batch_size + len(targets))
                    if link.stopping:
                        return None
            mean_loss, accuracy = (totals / len(order)).tolist()
            if not np.isfinite(mean_loss):
                raise InputError(f"the training loss is {mean_loss} in epoch {epoch + 1}. Lower the recipe's lr.")
            state = network.state_dict() | {
                f"momentum/{name}": optimizer.state[parameter]["momentum_buffer"]
                for name, parameter in network.named_parameters()
                if optimizer.state[parameter].get("momentum_buffer") is not None
            }
            state |= {"training/epochs": torch.tensor(epoch + 1), "training/threads": torch.tensor(threads)}
            link.send(Epoch(epoch + 1, mean_loss, 100 * accuracy, to_bytes(state)))
        return to_bytes(network.state_dict())
