"""An export's folder, when it is killed or others write to it."""

import os
import subprocess
import sys

import pytest

from detectron2_ext.evaluation.export_folder import export_folder
from detectron2_ext.utils.errors import InputError
from tests.runs import contents


def write_one_file(output):
    with export_folder(output) as folder:
        folder.write_text("new.txt", "new")


@pytest.fixture
def killed(tmp_path):
    """The output of an export whose process ended with no chance to clean up."""
    script = (
        "import os, pathlib, sys\n"
        "from detectron2_ext.evaluation.export_folder import export_folder\n"
        "with export_folder(pathlib.Path(sys.argv[1])) as folder:\n"
        "    folder.write_text('images/old.jpg', 'half')\n"
        "    os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "out"]).returncode == 9
    return tmp_path / "out"


def test_a_killed_export_can_be_run_again_and_spares_other_files(killed):
    [old] = killed.rglob("old.jpg")
    for mine in (old.with_name("mine.jpg"), killed / "notes.txt"):
        mine.write_text("mine")
        with pytest.raises(InputError, match=mine.name):
            write_one_file(killed)
        assert mine.read_text() == "mine"
        mine.unlink()
    (killed / ".DS_Store").touch()
    write_one_file(killed)
    assert sorted(os.listdir(killed)) == [".DS_Store", "new.txt"]


def test_a_file_that_appears_during_an_export_is_not_replaced(tmp_path):
    with pytest.raises(InputError, match=r"now holds data\.yaml"), export_folder(tmp_path) as folder:
        folder.write_text("data.yaml", "ours")
        (tmp_path / "data.yaml").write_text("mine")
    (tmp_path / "data.yaml").rename(tmp_path / "mine.yaml")
    with pytest.raises(InputError, match="is now complete"):
        write_one_file(tmp_path)
    assert contents(tmp_path) == {"data.yaml": b"ours", "mine.yaml": b"mine"}


def test_two_exports_do_not_share_a_folder(tmp_path):
    with export_folder(tmp_path) as folder:
        folder.write_text("first.txt", "")
        with pytest.raises(InputError, match="another cpe export"):
            write_one_file(tmp_path)
    assert os.listdir(tmp_path) == ["first.txt"]
