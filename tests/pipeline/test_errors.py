import pickle
from pathlib import Path

import pytest

from pipeline import InputError, StreamsFailed
from pipeline.files import Damaged
from pipeline.packing.sources import WrongLayout


@pytest.mark.parametrize(
    "error", [InputError("no"), StreamsFailed(2, "runs/a"), Damaged(Path("a")), WrongLayout("No shards.", "Name some.")]
)
def test_an_error_survives_the_way_back_from_a_process_pool(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))
