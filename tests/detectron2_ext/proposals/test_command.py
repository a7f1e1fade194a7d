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


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("tags.csv", b"image,tags\n000000.png,cat\n"),
        ("theirs.pkl", pickle.dumps({"ids": [0], "boxes": [[]]}, protocol=4)),
        ("empty.store", b""),
    ],
)
def test_a_file_of_the_users_is_refused_before_any_work(photos, cpe, tmp_path, name, content):
    photos(1)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SystemExit, match=f"{name} would be overwritten"):
        cpe(f"images --output {name}")
    assert (tmp_path / name).read_bytes() == content
    assert not (tmp_path / "cache/proposals").exists()


@pytest.mark.parametrize("name", ["p.store", "p.pkl"])
def test_its_own_file_is_replaced(photos, cpe, tmp_path, name):
    for count in (1, 2):
        records = photos(count)
        cpe(f"images --output {name}")
    assert lists(get_proposals(records, name)) == lists(get_proposals(records))


@pytest.mark.parametrize(("width", "bbox"), [(48, [9, 0, -5, 10]), (96, [9, 0, 5, 10]), (48, None)])
def test_bad_true_boxes_only_cost_the_recall(photos, cpe, tmp_path, width, bbox):
    images = [{"id": 1, "file_name": photos(1)[0].name, "width": width, "height": 32}]
    objects = [{"image_id": 1, "category_id": 1, "bbox": box} for box in ([0, 0, 9, 9], bbox)]
    coco = {"images": images, "annotations": objects, "categories": [{"id": 1, "name": "thing"}]}
    (tmp_path / "images/d.json").write_text(json.dumps(coco))
    printed = cpe("images/d.json --output p.store")
    assert "No recall is shown" in printed and "%" not in printed and len(ProposalStore("p.store")) == 1
