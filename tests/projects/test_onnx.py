"""The exported model, in onnxruntime, against the run that it came from."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

import cpe_wsod
from cpe_core.models import dinov2
from cpe_wsod.cli import main
from detectron2_ext.engine import inference
from detectron2_ext.utils.boxes import iou
from tests.tiny_fit import TINY_FIT, TINY_FIT_OPTIONS
from tests.untrained import untrained_run

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before onnxruntime is imported


@pytest.fixture(scope="module")
def run(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx") / "run"
    cpe_wsod.fit(toy["train"], folder, options=TINY_FIT_OPTIONS | {"MODEL.PRECISION": "fp32"})
    return folder


@pytest.fixture(scope="module")
def exported(run):
    main(["export", str(run), "--format", "onnx", "--output", str(path := run.with_name("model.onnx"))])
    return path


@pytest.fixture
def photo(toy):
    return min((toy["val"].parents[2] / "JPEGImages").glob("val_*.jpg"))


def session(path):
    import onnxruntime

    return onnxruntime.InferenceSession(path)


@pytest.mark.parametrize("backbone", ["test_vit", "vit_small_patch14_reg4_dinov2"])
def test_it_finds_the_runs_boxes_at_any_size(backbone, photo, tmp_path, capfd, monkeypatch):
    monkeypatch.setitem(dinov2.SHAPES, "vit_small_patch14_reg4_dinov2", dinov2.Shape(128, 2, 4))
    options = ("MODEL.BACKBONE.TIMM_NAME", backbone, "MODEL.PRECISION", "fp32")
    run = untrained_run(tmp_path / "run", *TINY_FIT, *options)
    detector, generator = cpe_wsod.Detector(run), torch.Generator().manual_seed(0)
    detector.mapper.choices = [(160, False), (224, True)]
    with torch.no_grad():  # initial weights leave all boxes and scores alike
        for weight in detector.model.head.parameters():
            weight.add_(0.05 * torch.randn(weight.shape, generator=generator))
        detector.model.head.refiner.place_bias[4] += 5  # about where the edges start
    model = session(cpe_wsod.export_model(detector, tmp_path / "model.onnx", threshold=0.25))
    assert json.loads(model.get_modelmeta().custom_metadata_map["thresholds"]) == [0.25] * 3
    for size in [(160, 120), (97, 211), (160, 160), (640, 333), (400, 21), (31, 40)]:
        image = np.array(Image.open(photo).resize(size))
        wanted, (boxes, scores, labels) = detector(image), model.run(None, {"image": image})
        assert abs(len(scores) - len(wanted)) <= 0.2 * len(wanted) and (np.diff(scores) <= 0).all()
        same = (iou(wanted.boxes, boxes) > 0.95) & (wanted.labels[:, None] == labels)
        same &= np.isclose(wanted.scores[:, None], scores, rtol=0.03)
        assert same.any(1).mean() > 0.85, size  # resizing rounds differently, which can tip NMS
    assert model.run(None, {"image": np.zeros((1, 1, 3), np.uint8)})[0].shape[1] == 4
    assert "onnxruntime" not in capfd.readouterr().err


def test_the_file_is_as_documented(run, exported):
    onnx.checker.check_model(proto := onnx.load(exported))
    assert "Loop" not in {node.op_type for node in proto.graph.node}
    assert os.fsencode(Path(cpe_wsod.__file__).parent) not in exported.read_bytes()
    model, detector = session(exported), cpe_wsod.Detector(run)
    (image,) = model.get_inputs()
    assert (image.name, image.type, image.shape) == ("image", "tensor(uint8)", ["height", "width", 3])
    assert [output.name for output in model.get_outputs()] == ["boxes", "scores", "labels"]
    assert {key: json.loads(text) for key, text in model.get_modelmeta().custom_metadata_map.items()} == {
        "format_version": 1,
        "classes": list(detector.classes),
        "thresholds": [detector.thresholds[name] for name in detector.classes],
    }


def test_the_manuals_example_runs_without_our_code(run, exported, photo, tmp_path):
    page = (Path(__file__).parents[2] / "docs/predict-and-export.md").read_text("utf-8")
    (example,) = (code for code in re.findall(r"(?s)```python\n(.*?)```", page) if "onnxruntime" in code)
    assert len(list(filter(None, example.splitlines()))) <= 10
    shutil.copy(exported, tmp_path)
    Image.open(photo).save(tmp_path / "photo.jpg")
    script = f"import sys; sys.modules.update(torch=None, cpe_wsod=None, onnx=None)\n{example}"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    best = cpe_wsod.Detector(run)(tmp_path / "photo.jpg").confident()
    assert printed.split()[0] == best.names[0]


def test_it_replaces_only_its_own_export_and_says_what_it_cannot_do(run, exported, tmp_path, monkeypatch):
    detector, theirs = cpe_wsod.Detector(run), onnx.load(exported)
    theirs.producer_name = "pytorch"
    for content in (b"notes", b"", theirs.SerializeToString()):
        (path := tmp_path / "model.onnx").write_bytes(content)
        with pytest.raises(cpe_wsod.InputError, match="not a model that cpe export wrote"):
            cpe_wsod.export_model(detector, path)
        assert path.read_bytes() == content
    monkeypatch.setattr("cpe_wsod.onnx_export.trace", lambda *_: exported.read_bytes())
    cpe_wsod.export_model(detector, shutil.copy(exported, path), threshold=0.5)
    assert path.read_bytes() != exported.read_bytes()

    for words, message in ((["onnx", "a.csv"], "takes no DATASET"), (["coco"], "needs a DATASET")):
        with pytest.raises(SystemExit, match=message):
            main(["export", str(run), "--output", str(path), "--format", *words])
    monkeypatch.setattr("cpe_wsod.onnx_export.find_spec", lambda name: None)
    with pytest.raises(cpe_wsod.InputError, match="pip install onnx"):
        cpe_wsod.export_model(detector, path)
    detector.model.head.needs_proposals = True
    with pytest.raises(cpe_wsod.InputError, match="cannot be exported to ONNX: it scores proposals"):
        cpe_wsod.export_model(detector, path)


def test_exporting_a_fits_own_images_does_not_detect_again(run, toy, tmp_path, monkeypatch):
    monkeypatch.setattr(inference, "detect_one", lambda *_: pytest.fail("it detects again"))
    assert cpe_wsod.export_boxes(run, toy["train"], tmp_path / "boxes", format="coco").boxes >= 12
