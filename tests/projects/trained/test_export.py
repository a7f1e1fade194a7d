"""`cpe export` of boxes, from the command line."""

import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from cpe_wsod.detector import Detector
from detectron2_ext.data.export_images import ExportedImage
from detectron2_ext.data.load import load_dataset


def test_the_command_boxes_each_tag_and_nothing_else(cpe, trained, toy, tmp_path):
    cpe("export", trained, toy["train"], "--format", "coco", "--output", tmp_path)
    source, exported = load_dataset(str(toy["train"])), load_dataset(str(tmp_path / "annotations.json"))
    assert exported.classes == source.classes and exported.truth
    assert [(r.name, r.tags) for r in exported.records] == [(r.name, r.tags) for r in source.records]
    with pytest.raises(SystemExit, match="not an empty folder"):
        cpe("export", trained, toy["train"], "--format", "coco", "--output", tmp_path)


def test_folders_that_are_no_classes_do_not_limit_the_boxes(cpe, run, photos, tmp_path, caplog):
    (tmp_path / "in/2024").mkdir(parents=True)
    shutil.copy(photos[0], tmp_path / "in/2024")
    thresholds = {"trained_on": True, "classes": {"redcap": 0, "bluebill": 1, "goldcrest": 1}}
    (run / "eval/thresholds.json").write_text(json.dumps(thresholds))
    cpe("export", run, tmp_path / "in", "--format", "voc", "--output", tmp_path / "out")
    assert load_dataset(str(tmp_path / "out/ImageSets/Main/train.txt")).classes == ("redcap",)
    assert "2024" in caplog.text


@pytest.fixture
def export(cpe, trained, photos, tmp_path):
    """Exports two photos to tmp_path/out."""
    (tmp_path / "in").mkdir()
    for photo in photos[:2]:
        shutil.copy(photo, tmp_path / "in")
    return lambda *options, run=trained: cpe(
        "export", run, tmp_path / "in", "--format", "coco", "--output", tmp_path / "out", *options
    )


def test_images_are_copied_where_links_cannot_be_made(export, photos, tmp_path, monkeypatch, caplog):
    def refuse(*_):
        raise OSError("A required privilege is not held by the client")

    monkeypatch.setattr(Path, "symlink_to", refuse)
    export("--link")
    assert (tmp_path / "out/images" / photos[0].name).read_bytes() == photos[0].read_bytes()
    assert "Links cannot be made" in caplog.text


def test_files_that_are_left_out_are_named(export, tmp_path, caplog):
    (tmp_path / "in/phone.nef").write_bytes(b"")
    export()
    assert "phone.nef" in caplog.text


def test_plug_in_code_runs_only_when_trusted(export, run, tmp_path):
    (run / "export_plugin.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    config = yaml.safe_load((run / "config.yaml").read_text())
    (run / "config.yaml").write_text(yaml.safe_dump(config | {"IMPORTS": ["export_plugin.py"]}))
    with pytest.raises(SystemExit, match=r"export_plugin\.py"):
        export(run=run)
    assert not (tmp_path / "ran").exists()
    export("--trust-code", "--device", "cpu", run=run)
    assert (tmp_path / "ran").exists()


def test_the_device_reaches_the_model(export):
    with pytest.raises(SystemExit, match="cuda:99"):
        export("--device", "cuda:99")


def test_a_full_disk_is_found_before_the_proposals(export, tmp_path, monkeypatch):
    size = sum(path.stat().st_size for path in (tmp_path / "in").iterdir())
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=size - 1))
    monkeypatch.setattr(Detector, "split", lambda *_: pytest.fail("the slow steps began"))
    with pytest.raises(SystemExit, match="needs about"):
        export()
    assert not (tmp_path / "out").exists()


def test_a_failed_export_leaves_nothing_in_the_way(export, tmp_path, monkeypatch):
    def fail(_, target):
        target.write_bytes(b"half")
        raise OSError("No space left on device")

    (tmp_path / "out").mkdir()
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="No space"):
        patch.setattr(ExportedImage, "write", fail)
        export()
    assert not os.listdir(tmp_path / "out")
    export()
    assert sorted(os.listdir(tmp_path / "out")) == [
        "annotations",
        "annotations.json",
        "images",
        "sources.json",
    ]
