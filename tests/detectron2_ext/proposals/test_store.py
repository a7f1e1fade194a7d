import json
import pickle
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from detectron2_ext.proposals.store import ProposalStore, Row, write_store
from detectron2_ext.utils.errors import InputError

ROWS = [Row(7, "aa", np.array([[1, 2, 3, 4], [0, 0, 9, 9.5]])), Row("b", "", np.zeros((0, 4)))]
boxes = arrays(np.float32, st.tuples(st.integers(0, 5), st.just(4)))


@pytest.fixture
def path(tmp_path):
    write_store(tmp_path / "p.store", ROWS)
    return tmp_path / "p.store"


def test_the_bytes_are_as_documented(path):
    data = struct.pack("<8f", 1, 2, 3, 4, 0, 0, 9, 9.5)
    names = json.dumps({"ids": [7, "b"], "digests": ["aa", ""]}).encode()
    index = struct.pack("<QIQI", 2, zlib.crc32(data), 2, 0) + names
    assert path.read_bytes() == b"CPEPROPS" + struct.pack("<IIQQ", 1, zlib.crc32(index), 2, 2) + data + index


@given(st.lists(st.builds(Row, st.integers() | st.text(), st.text(), boxes), max_size=5))
def test_rows_come_back(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("store") / "p.store"
    write_store(path, iter(rows))
    store = pickle.loads(pickle.dumps(ProposalStore(path)))
    assert store.ids == [row.id for row in rows]
    assert store.digests == [row.digest for row in rows]
    assert [found.tobytes() for found in store] == [row.boxes.tobytes() for row in rows]


def test_it_indexes_like_a_list_and_gives_copies(path):
    store = ProposalStore(path)
    store[0][:] = 0
    assert store[-2].tolist() == ROWS[0].boxes.tolist()
    assert [row.shape for row in store[::-1]] == [(0, 4), (2, 4)]
    with pytest.raises(IndexError):
        store[2]


def test_every_truncation_and_changed_byte_is_refused(path):
    data = path.read_bytes()
    cut = [data[:size] for size in range(len(data))]
    changed = [data[:i] + bytes([data[i] ^ bit]) + data[i + 1 :] for i in range(len(data)) for bit in (1, 2)]
    for damaged in cut + changed:
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=r"p\.store"):
            list(ProposalStore(path))


def test_a_newer_version_is_named(path):
    data = bytearray(path.read_bytes())
    data[8] = 2
    path.write_bytes(data)
    with pytest.raises(InputError, match="format version 2"):
        ProposalStore(path)


def test_a_failed_write_leaves_the_old_file(path):
    with pytest.raises(ValueError, match="shape"):
        write_store(path, [ROWS[0], Row(1, "", np.zeros((2, 5)))])
    assert ProposalStore(path).ids == [7, "b"]
    assert list(path.parent.iterdir()) == [path]


def test_a_pickle_holds_no_boxes_and_notices_another_file(path):
    write_store(path, [Row(0, "", np.ones((5000, 4)))])
    pickled = pickle.dumps(ProposalStore(path))
    assert len(pickled) < 1000
    write_store(path, [Row(0, "", np.zeros((5000, 4)))])
    with pytest.raises(InputError, match="replaced"):
        pickle.loads(pickled)
