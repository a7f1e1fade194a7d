"""A GPU trains and predicts as a CPU does, and a run moves between the two."""

import json
import shutil

import numpy as np
import pytest
import torch

import cpe_wsod
import detectron2_ext.modeling  # noqa: F401 (it must register its heads outside private_registry)
from detectron2_ext.config import load_run_config
from detectron2_ext.engine.build import build_model
from tests.processes import private_registry
from tests.runs import ROOT, TINY, train, weights
from tests.tiny_fit import TINY_FIT_OPTIONS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

GPU = "cuda"
CONFIGS = [
    "voc07.yaml",
    "voc07_cpu.yaml",
    "voc07_conv5.yaml",
    *(f"methods/{name}.yaml" for name in ("wsddn", "pcl", "mist", "oicr_regression", "retrain")),
    *(f"readings/{name}.yaml" for name in ("projection", "class_maps")),
    *(f"ablations/{name}.yaml" for name in ("gru", "s_decoder")),
    "consistency.yaml",
]


@pytest.fixture(autouse=True)
def without_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def change(folder):
    """What training added to the weights, as one vector."""
    first = build_model(load_run_config(folder, trust_code=True)).state_dict()
    return torch.cat([(x.cpu() - first[name].cpu()).flatten() for name, x in weights(folder).items()])


def assert_same_change(folder, expected):
    error = (change(folder) - change(expected)).norm() / change(expected).norm()
    assert error < 0.02


def first_loss(folder):
    return json.loads((folder / "metrics.json").read_text().splitlines()[0])["total_loss"]


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config_trains_as_on_a_cpu(name, options, toy, tmp_path):
    config = str(ROOT / "projects/example" / name) if name == "consistency.yaml" else name
    options = [*options, "LOG_PERIOD", "1", "SOLVER.EPOCHS", "0"]
    if name == "methods/retrain.yaml":
        teacher, _ = train(options, "DATASETS.TEST", toy["train"], "OUTPUT_DIR", tmp_path / "teacher")
        options += ["WSOD.TEACHER", str(teacher)]

    def run(device, precision):
        more = ["MODEL.DEVICE", device, "MODEL.PRECISION", precision]
        return train(options, *more, "OUTPUT_DIR", tmp_path / f"{device}_{precision}", config=config)[0]

    with private_registry():
        expected = run("cpu", "fp32")
        assert_same_change(run(GPU, "fp32"), expected)
        assert first_loss(run(GPU, "bf16")) == pytest.approx(first_loss(expected), rel=0.05)


@pytest.mark.parametrize("optimizer", ["SGD", "AdamW"])
@pytest.mark.parametrize(("first", "then"), [(GPU, "cpu"), ("cpu", GPU), (GPU, GPU)])
def test_a_run_resumes_on_any_device(first, then, optimizer, options, tmp_path):
    options = [*options, "SOLVER.OPTIMIZER", optimizer, "SOLVER.MAX_ITER", "4", "SOLVER.AVERAGE", "0.75"]
    unbroken, _ = train(options, "MODEL.DEVICE", first, "SOLVER.CHECKPOINT_PERIOD", 2)
    stopped = shutil.copytree(unbroken, tmp_path / "stopped")
    (stopped / "model_final.pth").unlink()
    train(options, "MODEL.DEVICE", then, "OUTPUT_DIR", stopped, resume=True)
    assert_same_change(stopped, unbroken)


@pytest.fixture(scope="module", params=["fit.yaml", "fit_no_masks.yaml", "voc07.yaml"])
def run(request, toy, tmp_path_factory):
    """Trained on the GPU, in fp32."""
    folder, config = tmp_path_factory.mktemp("cuda") / "run", request.param
    if config == "voc07.yaml":
        data = ["DATASETS.TRAIN", toy["train"], "DATASETS.TEST", toy["val"]]
        return train(TINY, *data, "MODEL.DEVICE", GPU, "OUTPUT_DIR", folder)[0]
    unused = () if config == "fit.yaml" else ("MODEL.MASKS", "WSOD.DENSEDETECTOR")
    options = {key: value for key, value in TINY_FIT_OPTIONS.items() if not key.startswith(unused)}
    options["MODEL.PRECISION"] = "fp32"
    return cpe_wsod.fit(toy["train"], folder, val=toy["val"], config=config, options=options, device=GPU).run


@pytest.fixture
def photos(toy):
    return sorted((toy["val"].parents[2] / "JPEGImages").glob("val_*"))


def test_a_detector_gives_the_scores_and_the_contrast_of_a_cpu(run, photos):
    here, there = cpe_wsod.Detector(run, "cpu"), cpe_wsod.Detector(run, GPU)
    for photo, in_batch in zip(photos, there(photos), strict=True):
        expected = here(photo)
        for found in (there(photo), in_batch):
            np.testing.assert_allclose(found.scores[:3], expected.scores[:3], rtol=0.01)
    boxes = np.array([[10, 10, 60, 70], [30, 5, 90, 40]])
    np.testing.assert_allclose(there.contrast(photos[0], boxes), here.contrast(photos[0], boxes), atol=0.01)


def test_the_commands_write_the_files_of_a_cpu(run, photos, toy, tmp_path):
    def written(device):
        folder = tmp_path / device
        cpe_wsod.predict_images(run, photos, folder / "found", threshold=0, explain=True, device=device)
        cpe_wsod.export_boxes(run, toy["train"], folder / "coco", format="coco", device=device)
        return {path.relative_to(folder) for path in folder.rglob("*")}

    assert written(GPU) == written("cpu")
