"""The tag check of a run: its file, and what it leaves alone."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from cpe_wsod import CONFIGS
from detectron2_ext.config import load_config
from detectron2_ext.data.dataset import Record
from detectron2_ext.data.images import inspect_images
from detectron2_ext.engine import tag_check
from detectron2_ext.engine.build import build_model
from detectron2_ext.engine.loader import Item
from detectron2_ext.engine.mapper import Mapper
from detectron2_ext.evaluation.tag_check import FILE, class_figures, load_tag_check
from detectron2_ext.utils.errors import InputError
from tests.tiny_fit import TINY_FIT

CLASSES = ("blue", "everywhere", "red", "redder", "unused")


@pytest.fixture
def job(tmp_path):
    """Blotchy pictures that are mostly red or mostly blue. The first is red, and is tagged blue."""
    cfg = load_config("fit.yaml", [*TINY_FIT, "MODEL.DEVICE", "cpu", "MODEL.PRECISION", "fp32"], CONFIGS)
    cfg.DATASETS.CLASSES, cfg.DATASETS.CATEGORY_IDS = CLASSES, (1, 2, 3, 4, 5)
    random, records = np.random.default_rng(0), []
    for i in range(40):
        pixels = random.integers(100, size=(4, 4, 3)) + ([0, 0, 150] if i % 2 else [150, 0, 0])
        Image.fromarray(pixels.astype(np.uint8)).resize((64, 64)).save(path := tmp_path / f"{i}.png")
        records.append(Record(i, path.name, str(path), (0, 1) if i % 2 or not i else (1, 2, 3)))
    model = build_model(cfg)
    items = [Item(record, None, 0) for record in inspect_images(records)]
    return cfg, model, Mapper(cfg, model, training=True), items, tmp_path / "run"


def test_it_stores_figures_and_suspects_and_disturbs_nothing(job):
    _, model, mapper, _, folder = job
    weights, state = {k: x.clone() for k, x in model.state_dict().items()}, torch.get_rng_state()
    tag_check.check_tags(*job)
    check = load_tag_check(folder)
    assert check.counts == dict(zip(CLASSES, (21, 40, 19, 19, 0), strict=True)) and check.images == 40
    assert check.classes.keys() == {"blue", "red", "redder"} and check.together == [["red", "redder"]]
    assert check.classes["blue"].errors[1] == [1, 0] and check.classes["red"].errors[1] == [0, 1]
    assert [(x.name, x.wrong, x.missing[:3]) for x in check.suspects] == [("0.png", "blue", "red")]
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    assert torch.equal(state, torch.get_rng_state()) and mapper.needs_image


def test_it_is_done_again_only_for_other_images_names_or_tags(job, monkeypatch):
    cfg, model, mapper, items, folder = job
    items = items[:4]
    tag_check.check_tags(cfg, model, mapper, items, folder)
    monkeypatch.setattr(tag_check, "summaries", lambda *_: 1 / 0)
    tag_check.check_tags(cfg, model, mapper, items[::-1], folder)
    for change in ({"tags": ()}, {"name": "other.png"}, {"digest": "0"}):
        changed = [Item(replace(items[0].record, **change), None, 0), *items[1:]]
        with pytest.raises(ZeroDivisionError):
            tag_check.check_tags(cfg, model, mapper, changed, folder)


def test_a_backbone_that_learnt_from_the_tags_gives_no_figures(job):
    job[1].frozen = False
    tag_check.check_tags(*job)
    assert load_tag_check(job[4]) is None


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "eval").mkdir()
    (tmp_path / FILE).write_text(json.dumps({"tag_check_format": 2}))
    with pytest.raises(InputError, match="later release"):
        load_tag_check(tmp_path)


def test_worked_figures():
    ap, errors = class_figures(np.array([0.9, 0.6, 0.3, 0.1]), np.array([True, False, True, False]))
    assert ap == pytest.approx(100 * (1 + 2 / 3) / 2) and errors == [[0, 1], [1, 1], [1, 0]]
