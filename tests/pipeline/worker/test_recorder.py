import numpy as np
import pyarrow as pa
import pytest
import torch

from deyo.checks import RESERVED_RECORDS
from pipeline.plan.scenarios import Mild
from pipeline.store.checkpoints import join
from pipeline.worker.recorder import Recorder


def recorder(rows, classes, batch_size=3, save_logits=False):
    images = pa.table({"position": np.arange(rows), "label": np.zeros(rows, int)})
    return Recorder(images, 0, classes, Mild(label="mild", batch_size=batch_size), save_logits)


def test_rows_do_not_depend_on_when_the_buffers_are_read():
    logits = torch.randn(20, 40_000, generator=torch.Generator().manual_seed(0))

    def record(capacity, take_every):
        made, pieces = recorder(20, 40_000, capacity, save_logits=True), []
        for step, batch in enumerate(logits.split(3), start=1):
            records = {"late": torch.full([len(batch)], step if step < 5 else step + 0.5)} if step > 2 else {}
            made.add(batch, records, len(batch))
            if step % take_every == 0 or step == 7:
                pieces.append(made.take())
        return join(pieces)

    whole = record(capacity=20, take_every=7)
    assert whole["late"].num_chunks == 1
    for capacity, take_every, reads in [(20, 1, 7), (7, 7, 4), (9, 7, 3), (7, 3, 5)]:
        in_pieces = record(capacity, take_every)
        assert in_pieces["position"].num_chunks == reads
        assert in_pieces.equals(whole)  # The columns' types too.
    assert whole["position"].to_pylist() == list(range(20))
    assert whole["prediction"].to_pylist() == logits.argmax(1).tolist()
    np.testing.assert_array_equal(whole["logits"].chunk(0).flatten(), logits.flatten())
    assert whole["late"].to_pylist()[::3] == [None, None, 3, 4, 5.5, 6.5, 7.5]


def test_no_record_can_take_the_name_of_one_of_the_benchmarks_columns():
    (made := recorder(1, 2)).add(torch.zeros(1, 2), {}, 1)
    assert set(made.take().column_names) < RESERVED_RECORDS


def test_logits_of_another_width_are_an_error():
    with pytest.raises(ValueError, match=r"\[1, 3\], not \[1, 2\]"):
        recorder(1, 2).add(torch.zeros(1, 3), {}, 1)


@pytest.mark.parametrize("values", [(torch.nan, True), (True, 2), (3, 0.5), (False, 1.5, 7)])
def test_a_record_that_changes_its_type_is_one_column_wherever_the_checkpoints_fall(values):
    def record(checkpoints):
        made, pieces = recorder(len(values), 2), []
        for value in values:
            made.add(torch.zeros(1, 2), {"mine": torch.tensor([value])}, 1)
            pieces += [made.take()] if checkpoints else []
        return (join(pieces) if checkpoints else made.take())["mine"]

    assert record(True).type == record(False).type
    np.testing.assert_array_equal(record(True), np.array(values, float))
