from pathlib import Path

from detectron2_ext import runs
from detectron2_ext.data.load import load_dataset
from tests.dataset_files import put
from tests.runs import train


def test_a_run_logs_how_its_dataset_was_read_and_keeps_the_options(options, toy, tmp_path):
    paths = [Path(record.path) for record in load_dataset(str(toy["train"])).records]
    rows = (f"{path.name},{('fox', 'ghost', 'empty')[i % 3]},north,\n" for i, path in enumerate(paths))
    sheet = put(tmp_path / "sheet.csv", "File,First,Site,Second\n" + "".join(rows))
    spec = f"{sheet}::{paths[0].parent}::tags=First,Second::no-tag=ghost::keep=empty"
    folder, _ = train(options, "DATASETS.TRAIN", spec, "DATASETS.TEST", "()")
    log = (folder / runs.LOG).read_text()
    assert "Ignored columns: 'Site'." in log and "Read as no tag: 'ghost'." in log
    settings = runs.settings(folder)
    assert settings["DATASETS.TRAIN"] == [spec] and settings["DATASETS.CLASSES"] == ["empty", "fox"]
