"""A plan that kept its warnings only as lines of its briefing."""

from pipeline.files import read_record, write_record
from pipeline.plan.stream import Clean
from pipeline.store.folder import RunFolder
from tests.pipeline.synthetic import make_folder, make_grid, make_model, make_scenario
from tests.pipeline.tables.reading import records

BRIEFING = [
    "warning: in digits, 'train_set' counts as a test domain.",
    "Probe: 100 images of clean (clean)",
    "  probe_samples is 200, but it has only 100 of the test set's classes",
    "  classes: '0' is 'cat', '2' is 'fox' (ASSUMED: their names differ, so they are matched by position)",
    "  WARNING: it has no image of fox",
    "Warning: in runs, short, a part has only 4 images a class.",
    "Model cnn",
    "  normalisation: mean 0.5; std 0.5 (ASSUMED: ImageNet's)",
    "  WARNING: images of 32 px enlarged to 224 px",
]


def test_tables_keep_them_and_a_new_plan_is_not_searched(tmp_path):
    probe = Clean(samples=100, parts=(), preprocessing=make_model("cnn").preprocessing)
    scenarios = [make_scenario("mild", label="runs"), make_scenario("dirichlet", label="runs, short")]
    folder = make_folder(tmp_path, make_grid(["bn"], scenarios=scenarios, probe=probe), briefing=BRIEFING)

    def warnings(metric):
        return {cell["scenario"]: cell.get("warnings") for cell in records(RunFolder(tmp_path), metrics=[metric])}

    assert warnings("forgetting") == {"runs": None, "runs, short": None}
    write_record(
        folder.plan_file, {key: value for key, value in read_record(folder.plan_file).items() if key != "notices"}
    )
    of_data = "Warning: in digits, 'train_set' counts as a test domain."
    for _ in range(2):  # The second time, after a command has stored the upgraded plan.
        assert warnings("accuracy") == {"runs": of_data, "runs, short": f"{of_data} {BRIEFING[5]}"}
        assert warnings("forgetting")["runs"].split(" Warning about the probe: ") == [
            of_data,
            f"{BRIEFING[3].strip()}.",
            "it has no image of fox.",
        ]
        folder.save_plan(RunFolder(tmp_path).plan)
