import json
import pickle

import pytest

from cpe_wsod.cli import main
from detectron2_ext.proposals.source import get_proposals
from detectron2_ext.proposals.store import ProposalStore


@pytest.fixture
def cpe(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line):
        main(["proposals", *line.split()])
        return capsys.readouterr().out

    return run


def lists(proposals):
    return [boxes.tolist() for boxes in proposals]


def test_boxes_survive_both_formats_and_detectron2s_loader(photos, cpe):
    from detectron2.data import load_proposals_into_dataset

    records = photos(3)
    assert "3 images" in cpe("images --output a.store")
    cpe("images --from a.store --output b.pkl")
    assert "Recall" not in cpe("images --from b.pkl --output c.store")
    expected = lists(get_proposals(records))
    assert lists(ProposalStore("c.store")) == expected
    loaded = load_proposals_into_dataset([{"image_id": record.id} for record in records], "b.pkl")
    assert lists(item["proposal_boxes"] for item in loaded) == expected


def test_an_import_reports_counts_and_recall(photos, cpe, tmp_path):
    images = [{"id": i + 5, "file_name": r.name, "width": 48, "height": 32} for i, r in enumerate(photos(2))]
    truth = [{"id": i, "image_id": i, "category_id": 1, "bbox": [30, 0, 18, 10]} for i in (5, 6)]
    coco = {"images": images, "annotations": truth, "categories": [{"id": 1, "name": "thing"}]}
    (tmp_path / "images/d.json").write_text(json.dumps(coco))
    (tmp_path / "p.pkl").write_bytes(pickle.dumps({"ids": [6, 5], "boxes": [[], [[0, 30, 10, 48]]]}))
    with pytest.raises(SystemExit, match="--order yxyx"):
        cpe("images/d.json --from p.pkl --output p.store")
    printed = cpe("images/d.json --from p.pkl --output p.store --order yxyx")
    assert "least 0" in printed and "without boxes: 000001.png" in printed and "50.0%" in printed
    assert lists(ProposalStore("p.store")) == [[[30, 0, 48, 10]], []]


def test_the_last_shard_writes_the_file(photos, cpe, tmp_path):
    photos(3)
    assert "other 2 images" in cpe("images --output p.store --shard 1/2")
    assert not (tmp_path / "p.store").exists()
    cpe("images --output p.store --shard 0/2")
    assert len(ProposalStore("p.store")) == 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--output p --shard 2/2", "I from 0"),
        ("--output p --order yxyx", "--from"),
        ("--output images", "is a folder"),
        ("--output images/000000.png --from images/000000.png", "also the source"),
    ],
)
def test_bad_options(photos, cpe, capsys, options, cause):
    photos(1)
    with pytest.raises(SystemExit) as stop:
        cpe(f"images {options}")
    assert cause in f"{stop.value} {capsys.readouterr().err}"
