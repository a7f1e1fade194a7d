import os
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from detectron2_ext.data.images import read_image
from detectron2_ext.proposals import importers, source
from detectron2_ext.proposals.search import selective_search
from detectron2_ext.proposals.source import get_proposals, search_missing
from detectron2_ext.proposals.store import Row, write_store
from detectron2_ext.utils.errors import InputError


@pytest.fixture
def searched(monkeypatch):
    """The paths of the images that get searched, with two images to a cache file."""
    paths = []
    monkeypatch.setattr(source, "read_image", lambda path, _: paths.append(path) or read_image(path))
    monkeypatch.setattr(source, "IMAGES_PER_STORE", 2)
    monkeypatch.setattr(source, "OPEN_STORES", 2)
    return paths


def are_right(proposals, records):
    expected = [selective_search(read_image(record.path)).tolist() for record in records]
    return [boxes.tolist() for boxes in proposals] == expected


def test_each_image_is_searched_once_whatever_its_name(photos, searched):
    records = photos(7)
    get_proposals(records[:4])
    others = [replace(record, id=i, name=f"{i}.jpg") for i, record in enumerate(records[::-1] * 2)]
    proposals = get_proposals(others)
    assert sorted(searched) == [record.path for record in records]
    assert are_right(proposals, others)
    pickled = pickle.dumps(proposals)
    assert len(pickled) < 2000 and are_right(pickle.loads(pickled)[3:], others[3:])


def test_a_changed_image_is_searched_again(photos):
    get_proposals(photos(2))
    changed = photos(2, seed=1)
    assert are_right(get_proposals(changed), changed)


def test_an_interrupted_search_resumes(photos, searched):
    records = photos(6)
    os.remove(records[4].path)
    with pytest.raises(InputError, match="000004"):
        get_proposals(records)
    searched.clear()
    assert are_right(get_proposals(photos(6)), records)
    assert sorted(searched) == [records[4].path, records[5].path]


def test_a_truncated_cache_file_is_made_again(photos, tmp_path):
    records = photos(2)
    get_proposals(records)
    (part,) = (tmp_path / "cache").rglob("*.store")
    part.write_bytes(part.read_bytes()[:100])
    assert are_right(get_proposals(records), records)


def test_shards_split_the_work(photos, searched):
    records = photos(7)
    assert [search_missing(records, (rank, 3)) for rank in (1, 0, 2)] == [5, 2, 0]
    assert are_right(get_proposals(records, shard=(1, 3)), records)
    assert len(searched) == 7


def test_processes_need_no_barrier_and_no_torch(photos, tmp_path):
    records = photos(9)
    (tmp_path / "records").write_bytes(pickle.dumps(records))
    script = """
import pickle, sys
from detectron2_ext.proposals.source import get_proposals
proposals = get_proposals(pickle.load(open(sys.argv[1], "rb")), shard=(int(sys.argv[2]), 3))
assert not {"torch", "detectron2"} & set(sys.modules)
pickle.dump(proposals, sys.stdout.buffer)
"""
    command = [sys.executable, "-c", script, tmp_path / "records"]
    ranks = [subprocess.Popen([*command, rank], stdout=subprocess.PIPE) for rank in "01"]  # 2 never starts
    for rank in ranks:
        assert are_right(pickle.loads(rank.communicate(timeout=300)[0]), records)


def test_a_store_is_matched_by_id_and_checked_against_the_images(photos, tmp_path):
    records, path = photos(3), tmp_path / "p.store"
    write_store(path, [Row(r.id, r.digest, np.array([[0, 0, 1, i + 1]])) for i, r in enumerate(records)])
    assert [boxes[0, 3] for boxes in get_proposals(records[:0:-1], str(path))] == [3, 2]
    with pytest.raises(InputError, match=r"p\.store has no proposals for 1 of 4 images: 000003\.png"):
        get_proposals(photos(4), str(path))
    with pytest.raises(InputError, match=r"p\.store .*000000\.png\. Make it again"):
        get_proposals(photos(1, seed=1), str(path))


def test_an_import_is_made_once_and_is_never_stale(photos, tmp_path, monkeypatch):
    records, path, reads = photos(1), tmp_path / "p.pkl", []
    read_layout = importers.read_layout
    monkeypatch.setattr(importers, "read_layout", lambda path: reads.append(path) or read_layout(path))
    for side in (5, 5, 6):
        path.write_bytes(pickle.dumps({"ids": [0], "boxes": [[[0, 0, side, side]]]}))
        os.utime(path, (0, 0))
        assert get_proposals(records, str(path))[0].tolist() == [[0, 0, side, side]]
    assert len(reads) == 2


def test_a_missing_file_is_named(photos, tmp_path):
    with pytest.raises(InputError, match=r"nothing\.store is missing"):
        get_proposals(photos(1), str(tmp_path / "nothing.store"))
