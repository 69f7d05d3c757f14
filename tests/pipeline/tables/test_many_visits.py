import cProfile
import pstats

from benchmarks.visits_scale import make_run
from pipeline.tables.table import render_table


def test_the_work_for_a_table_grows_no_faster_than_the_visits(tmp_path):
    calls = []
    for visits in (20, 200):
        folder = make_run(tmp_path / str(visits), visits, ["tent"], [1])
        render_table([folder])  # Imports.
        (profile := cProfile.Profile()).runcall(render_table, [folder])
        calls.append(pstats.Stats(profile).total_calls)
    assert calls[1] <= 11 * calls[0]
