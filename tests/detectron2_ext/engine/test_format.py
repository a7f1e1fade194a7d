"""Version 1 of the run folder, spelled out. If a change breaks this, it breaks users' stored runs too."""

import hashlib
import json

import numpy as np
import pytest
import torch
import yaml

from detectron2_ext.engine.loader import draws
from detectron2_ext.utils.errors import InputError
from tests.runs import train

CONFIG = """
RUN_FORMAT: 1
OUTPUT_DIR: /where/it/was/trained
SEED: 7
IMPORTS: []
DATASETS:
  CLASSES: [bluebill, goldcrest, redcap]
  CATEGORY_IDS: [1, 2, 3]
  PRECOMPUTED_PROPOSAL_TOPK_TRAIN: 40
  PRECOMPUTED_PROPOSAL_TOPK_TEST: 40
INPUT: {SIDES_TRAIN: [96], SIDES_TEST: [96], RANDOM_FLIP: horizontal}
MODEL:
  META_ARCHITECTURE: WeakDetector
  DEVICE: cpu
  PRECISION: fp32
  WEIGHTS: ''
  BACKBONE: {NAME: DilatedVGG, TIMM_NAME: vgg16.tv_in1k, WEIGHTS: '', FREEZE_AT: 2}
  VGG: {DEPTHS: [1, 1, 1, 1, 1], WIDTHS: [4, 4, 8, 8, 8]}
  ROI_BOX_HEAD: {POOLER_TYPE: auto, POOLER_RESOLUTION: 7, NUM_FC: 2, FC_DIM: 16}
  ROI_HEADS: {SCORE_THRESH_TEST: 1.0e-05, NMS_THRESH_TEST: 0.3}
WSOD:
  HEAD: MIL
  MINER: OICR
  PLUGINS: [CPE]
  MIL: {STAGES: 3, FIRST_STAGE_WEIGHT: 3.0, IMAGE_LOSS_WEIGHT: 1.0, FEW_CLASSES: 9, REGRESSION_BRANCH: false,
    REGRESS_STAGES: false, STREAM_LR_FACTOR: 1.0}
  OICR: {FOREGROUND_IOU: 0.5, IGNORE_IOU: 0.1}
  CPE: {ALPHA: 0.5, ATTENTION: true, CELL: lstm, DECODER: two_stream, DIRECTIONS: [R2L, L2R, B2T, T2B],
    GAIN: 1.0, HIDDEN: 32, LOSS_WEIGHT: 1.0, MASK_EMPTY: true, MERGE: product, POOL_SIZE: 7, QUERY: last,
    RESCALE: proposals, SHARED: false, START_ALIKE: true, STRIP_SIZE: 2, T: 4.0,
    NORMALISE: true, LR_FACTOR: 1.0}
SOLVER: {OPTIMIZER: SGD, IMS_PER_BATCH: 4, BASE_LR: 0.002, MOMENTUM: 0.9, MAX_ITER: 6, STEPS: [4], GAMMA: 0.1,
  LR_SCHEDULER_NAME: WarmupMultiStepLR, WARMUP_ITERS: 2, CHECKPOINT_PERIOD: 5, CHECKPOINTS_KEPT: 2}
"""
# Each layer's weight, in the order in which the optimizer numbers them. The first two are frozen.
LAYERS = {
    "backbone.features.0": (4, 3, 3, 3),
    "backbone.features.3": (4, 4, 3, 3),
    "backbone.features.6": (8, 4, 3, 3),
    "backbone.features.9": (8, 8, 3, 3),
    "backbone.features.12": (8, 8, 3, 3),
    "box_head.fcs.0": (16, 392),
    "box_head.fcs.1": (16, 16),
    "head.streams": (6, 16),
    **{
        f"head.plugins.0.encoders.recurrences.{i}.from_{name}": (4, 128, width)
        for i in (0, 1)
        for name, width in (("input", 7), ("state", 32))
    },
    **{
        f"head.plugins.0.encoders.attentions.{i}.{n}": (4, 32, 32) for i in (0, 1) for n in ("query", "value")
    },
    **{f"head.plugins.0.semantics.{i}": (4, 3, 32) for i in (0, 1)},
    **{f"head.plugins.0.fusions.{i}": (3, 3) for i in (0, 1)},
    "head.plugins.0.decoders": (8, 6, 32),
    "head.refinement.classifiers": (12, 16),
}
CLASSES = ("bluebill", "goldcrest", "redcap")


def fingerprint(split):
    """The SHA-256 of the sorted list of each image's digest and tags."""
    root, rows = split.parents[2], []
    for name in split.read_text().split():
        digest = hashlib.sha256((root / f"JPEGImages/{name}.jpg").read_bytes()).hexdigest()[:32]
        annotation = (root / f"Annotations/{name}.xml").read_text()
        rows.append((digest, tuple(i for i, tag in enumerate(CLASSES) if tag in annotation)))
    return hashlib.sha256(repr(sorted(rows)).encode()).hexdigest()


def stored_checkpoint(split):
    generator, model = torch.Generator().manual_seed(0), {}
    for name, shape in LAYERS.items():
        model[f"{name}.weight"] = 0.1 * torch.randn(shape, generator=generator)
        model[f"{name}.bias"] = torch.zeros((*shape[:2], 1) if len(shape) == 3 else shape[0])
    trained = [f"{name}.{kind}" for kind in ("weight", "bias") for name in list(LAYERS)[2:]]
    sgd = {"momentum": 0.9, "dampening": 0, "nesterov": False, "fused": True, "lr": 0.0}
    optimizer = {
        "state": {i: {"momentum_buffer": torch.full_like(model[n], 1e6 * i)} for i, n in enumerate(trained)},
        "param_groups": [
            {**sgd, "factor": 1.0, "weight_decay": 0.0, "params": list(range(20))},
            {**sgd, "factor": 2.0, "weight_decay": 0.0, "params": list(range(20, 40))},
        ],
    }
    rest = {"updates": 5, "data": fingerprint(split), "optimizer": optimizer}
    return {"format": 1, "classes": CLASSES, "model": model, **rest}, trained


@pytest.fixture
def stored(toy, tmp_path):
    """A run that was cut short after five of its six updates."""
    config = yaml.safe_load(CONFIG)
    config["DATASETS"] |= {"TRAIN": [str(toy["train"])], "TEST": [str(toy["val"])]}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    checkpoint, trained = stored_checkpoint(toy["train"])
    torch.save(checkpoint, tmp_path / "model_0000005.pth")
    return checkpoint, trained


def test_a_stored_run_resumes_and_is_written_back_alike(stored, tmp_path):
    before, trained = stored
    train(["DATASETS.TEST", "[]"], config=tmp_path / "config.yaml", resume=True)
    after = torch.load(tmp_path / "model_final.pth")
    assert after.keys() == {*before, "proposals", "images"} and list(after["model"]) == list(before["model"])
    assert [after[key] for key in ("format", "classes", "updates", "data")] == [1, CLASSES, 6, before["data"]]
    for i, name in enumerate(
        trained[1:], 1
    ):  # the stored momentum dwarfs the gradient, and marks each weight
        step = before["model"][name] - after["model"][name]
        rate = 2e-4 * (2 if name.endswith("bias") else 1)
        torch.testing.assert_close(step, torch.full_like(step, rate * 0.9e6 * i), rtol=1e-3, atol=0)
    (row,) = map(json.loads, (tmp_path / "metrics.json").read_text().splitlines())
    assert row["iteration"] == 5 and "total_loss" in row
    config = yaml.safe_load((tmp_path / "config.yaml").read_text())
    assert config["RUN_FORMAT"] == 2 and config["INPUT"]["STRETCH_16_BIT"] is False


@pytest.mark.usefixtures("stored")
def test_a_stored_run_evaluates(tmp_path):
    (tmp_path / "model_0000005.pth").rename(tmp_path / "model_final.pth")
    train([], config=tmp_path / "config.yaml", eval_only=True)
    assert {"mAP", "CorLoc"} <= json.loads((tmp_path / "eval/val/scores.json").read_text()).keys()
    row = json.loads((tmp_path / "eval/val/detections.json").read_text())[0]
    assert row.keys() == {"image_id", "category_id", "bbox", "score", "file_name", "category_name"}
    assert row["category_name"] == CLASSES[row["category_id"] - 1]


def test_the_number_of_updates_fixes_the_next_images_and_their_randomness():
    order = np.random.default_rng([7, 0, 1]).permutation(12)  # seed 7, second pass over 12 images
    numbers = [np.random.default_rng([7, 1, place]).integers(2**62) for place in range(20, 24)]
    assert list(draws(12, 7, 4, range(5, 6), 0, 1)) == list(zip(order[8:], numbers, strict=True))


def test_a_later_format_is_refused(stored, tmp_path):
    config = tmp_path / "config.yaml"
    torch.save(stored[0] | {"format": 2}, tmp_path / "model_0000005.pth")
    with pytest.raises(InputError, match="checkpoint format 2 needs a newer"):
        train([], config=config, resume=True)
    config.write_text(config.read_text().replace("RUN_FORMAT: 1", "RUN_FORMAT: 99"))
    with pytest.raises(InputError, match="run format 99 needs a newer"):
        train([], config=config, resume=True)
