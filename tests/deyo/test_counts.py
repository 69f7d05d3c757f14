"""The counted passes are a time limit's clock, so no way of writing a method may hide one."""

import pytest
import torch

import deyo
from deyo.catalogue import BUILT_IN
from tests.deyo.support import assert_identical, build, images, network, run, stream, suited


def counts(method):
    return method.forward_images, method.backward_images


@pytest.mark.parametrize(("name", "size"), [*((name, 3) for name in BUILT_IN), ("roid", 1), ("foa", 1), ("rotta", 1)])
def test_a_built_in_method_counts_the_rows_that_a_late_layer_sees(name, size):
    model, seen = network(kind := suited(BUILT_IN[name])), []

    def watch(layer, inputs, output):  # Every copy of the model has it too.
        seen.append((len(output), 0))
        if output.requires_grad:
            output.register_hook(lambda gradient: seen.append((0, len(gradient))))

    (model.blocks if kind == "vit" else getattr(model, "visual", model).layer4).register_forward_hook(watch)
    method, (first, *rest) = build(BUILT_IN[name], model, batch_size=size), stream([size] * (2 if size > 1 else 4))
    method(first)  # The first batch may try a copy of the model, which is not the method's doing.
    seen[:] = [counts(method)]
    run(method, rest)
    assert counts(method) == tuple(map(sum, zip(*seen, strict=True)))


class Wrapper(deyo.Method):
    def setup(self):
        self.inner = deyo.Tent(self.model)

    def step(self, images):
        return self.inner(images)

    def frozen_step(self, images):
        return self.inner.predict_frozen(images) + self.model(images)


def test_a_method_inside_another_counts_for_it():
    method = build(Wrapper)
    run(method, stream((4, 3)))
    assert counts(method) == counts(method.inner) == (7, 7)
    with pytest.raises(ValueError, match="4 rows through the model for 2 images"):
        method.predict_frozen(images(2))


@pytest.mark.parametrize("rewind", [deyo.Tent.reset, lambda method: method.load_state_dict(method.saved)])
def test_a_step_that_rewinds_its_method_keeps_the_counts_and_can_go_on_recording(rewind):
    class Restarting(deyo.Tent):
        def step(self, images):
            if not self.batches:
                self.saved = self.state_dict()
            self.record(early=torch.arange(len(images)))
            if self.batches == 2:
                rewind(self)
            self.record(late=self.batches)
            return super().step(images)

    method, (*earlier, last) = build(Restarting), stream((4, 4, 3))
    run(method, earlier)
    assert_identical(method(last), build(deyo.Tent)(last))
    assert (counts(method), method.position, method.batches) == ((11, 11), 3, 1)
    assert {name: values.tolist() for name, values in method.records.items()} == {"early": [0, 1, 2], "late": [0] * 3}


def gradient_of_each_image(method, batch):
    def loss(weights, image):
        return deyo.entropy(torch.func.functional_call(method.model, weights, image[None])).sum()

    torch.vmap(torch.func.grad(loss), (None, 0))({"bn1.bias": method.model.bn1.bias.detach()}, batch)


def three_candidates(method, batch):
    def logits(shift):
        return torch.func.functional_call(method.model, {"bn1.bias": method.model.bn1.bias + shift}, batch)

    torch.vmap(logits)(torch.arange(3.0)).sum().backward()


@pytest.mark.parametrize(("work", "rows"), [(gradient_of_each_image, 4), (three_candidates, 12)])
def test_a_vmapped_pass_counts_all_its_slices(work, rows):
    class Mapped(deyo.Method):
        def step(self, batch):
            logits = self.model(batch)
            work(self, batch)
            return logits

    method = build(Mapped, network("gn"))
    method(images(4))
    assert counts(method) == (4 + rows, rows)


def test_a_gradient_through_an_earlier_batchs_pass_is_refused():
    class Patient(deyo.Method):
        def setup(self):
            self.losses = []

        def step(self, batch):
            self.losses.append(deyo.entropy(logits := self.model(batch)))
            if len(self.losses) == 2:
                self.update(torch.cat(self.losses))
            return logits

    with pytest.raises(ValueError, match="pass of an earlier batch"):
        run(build(Patient), stream((4, 4)))
