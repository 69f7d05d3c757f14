from unittest.mock import Mock

import pyarrow as pa
import pytest

from pipeline.files import Damaged
from pipeline.store.checkpoints import Checkpoint, Checkpoints
from pipeline.store.outcomes import Usage

USAGE = Usage(threads=1, weights_digest="", environment={})


def checkpoint(start, end):
    return Checkpoint(end, USAGE, False, b"state\n%d" % end, pa.table({"position": range(start, end)}))


@pytest.fixture
def saved(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    checkpoints.save(checkpoint(0, 4))
    checkpoints.save(checkpoint(4, 6))
    return checkpoints


def test_a_save_leaves_earlier_predictions_untouched(saved):
    before = {path: path.stat() for path in saved.directory.glob("*.predictions")}
    saved.save(checkpoint(6, 9))
    assert {path: path.stat() for path in before} == before
    assert (saved.load().position, saved.load().state) == (9, b"state\n9")
    assert pa.concat_tables(saved.completed_by(checkpoint(9, 10)))["position"].to_pylist() == list(range(10))


def test_a_crash_between_the_predictions_and_the_state_loses_only_that_save(saved):
    state = (saved.directory / "state").read_bytes()
    saved.save(checkpoint(6, 9))
    (saved.directory / "state").write_bytes(state)
    assert saved.load().position == 6
    saved.save(checkpoint(6, 7))
    assert pa.concat_tables(saved.completed_by(checkpoint(7, 10)))["position"].to_pylist() == list(range(10))


@pytest.mark.parametrize("later", [Checkpoint(0, USAGE, False, b"later"), checkpoint(0, 4)])
def test_the_first_probes_checkpoint_outlives_a_save_that_fails(tmp_path, monkeypatch, later):
    (checkpoints := Checkpoints(tmp_path)).save(Checkpoint(0, USAGE, False, b"probed"))
    monkeypatch.setattr("pipeline.store.checkpoints.write_sealed", Mock(side_effect=OSError))
    with pytest.raises(OSError):
        checkpoints.save(later)
    assert checkpoints.load().state == b"probed"


@pytest.mark.parametrize("name", ["state", "000000000.predictions", "000000004.predictions"])
@pytest.mark.parametrize(
    "damage", [lambda data: data[:-1], lambda data: b"", lambda data: data[:40] + b"?" + data[41:]]
)
def test_damage_is_named(saved, name, damage):
    (path := saved.directory / name).write_bytes(damage(path.read_bytes()))
    with pytest.raises(Damaged, match=name):
        saved.load()
