"""What keeps the commands quick. `python -m benchmarks.commands` times them."""

import subprocess
import sys

from timm.data import ImageNetInfo

from pipeline.data.dataset import Dataset
from tests.pipeline.data import builders
from tests.pipeline.lab import DEYO
from tests.pipeline.synthetic import make_run, make_stream


def imports_of(*arguments):
    ended = subprocess.run([sys.executable, "-X", "importtime", DEYO, *arguments], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}


def test_pack_verify_status_and_table_do_not_import_torch(tmp_path):
    run = make_run(tmp_path / "run", [make_stream()]).path
    builders.imagenet_c_tree(tmp_path / "corrupted")
    for arguments in (
        ["pack", "image-folder", builders.class_folders(tmp_path / "pets"), "--out", tmp_path / "own"],
        ["pack", "imagenet-c", tmp_path / "corrupted", "--out", tmp_path / "imagenet"],
        ["verify", tmp_path / "own"],
        ["status", run],
        ["table", run],
    ):
        assert imports_of(*arguments) & {"pipeline.cli", "torch", "ray", "mlflow"} == {"pipeline.cli"}, arguments
    assert list(Dataset.open(str(tmp_path / "imagenet")).classes) == ImageNetInfo().label_names()


LEAVING_FILES_OPEN = """
import deyo_command
class Plugin:
    text, data = open("text", "w"), open("data", "wb")
Plugin.text.write("kept")
Plugin.data.write(b"kept")
deyo_command.main()
"""


def test_the_quick_exit_loses_nothing_from_files_that_were_left_open(tmp_path):
    subprocess.run([sys.executable, "-c", LEAVING_FILES_OPEN, "--help"], cwd=tmp_path, check=True, capture_output=True)
    assert [(tmp_path / name).read_text() for name in ("text", "data")] == ["kept", "kept"]
