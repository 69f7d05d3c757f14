import pytest

from pipeline.tables.table import render_table
from tests.pipeline.synthetic import make_grid, make_method, make_run
from tests.pipeline.tables.reading import line_of


def ablation(path, setting, parts):
    methods = [make_method("ours", label, **{setting: value}) for label, value in [("with", True), ("without", False)]]
    return make_run(path, make_grid(methods, parts, seeds=[1]))


@pytest.mark.parametrize(
    ("setting", "parts"),
    [
        ("contrast", ["contrast", "blur"]),
        ("contrast", ["fog", "snow"]),
        ("zoom", ["zoom_blur"]),
        ("noise", ["shot_noise"]),
        ("sketch", ["Sketch", "photo"]),
        ("n", ["fog"]),
        ("average", ["fog", "snow"]),
    ],
)
def test_a_setting_that_reads_like_another_column_is_told_apart(tmp_path, setting, parts):
    folder = ablation(tmp_path, setting, parts)
    for format in ("text", "markdown", "latex"):
        assert f"{setting} (setting)" in render_table([folder], format)
    assert f"{setting} (setting)" in render_table([folder], columns=setting)


def test_other_settings_keep_their_names_and_a_domain_cannot_pass_for_a_setting(tmp_path):
    table = render_table([ablation(tmp_path, "mixup", ["lr (setting)"])])
    assert line_of(table, "Method") == "Method n mixup lr (setting) (domain)"


def test_the_datas_severity_can_be_named_beside_a_setting_of_that_name(tmp_path):
    folder = ablation(tmp_path, "severity", ["fog"])
    assert line_of(render_table([folder], columns="severity"), "Method") == "Method n 5"
    assert line_of(render_table([folder], columns="method.severity"), "Method") == "Method n off on"
