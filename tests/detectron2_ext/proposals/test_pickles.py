import os
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from detectron2_ext.proposals.pickles import load_pickle

arrays = npst.arrays(npst.integer_dtypes() | npst.floating_dtypes(), npst.array_shapes(min_side=0))


def load(folder, data):
    (folder / "p.pkl").write_bytes(data)
    return load_pickle(folder / "p.pkl")


@given(arrays, st.integers(0, 5), st.randoms())
def test_arrays_come_back_under_every_protocol(tmp_path_factory, array, protocol, random):
    array = array.transpose(random.sample(range(array.ndim), array.ndim))
    found = load(tmp_path_factory.mktemp("pickle"), pickle.dumps({"a": [array]}, protocol))["a"][0]
    assert found.shape == array.shape
    np.testing.assert_array_equal(found, array)


def test_scalars_text_and_ragged_arrays(tmp_path):
    ragged = np.array([np.ones((1, 4)), np.zeros((2, 4))], object)
    found = load(tmp_path, pickle.dumps([np.int64(12), np.str_("é"), np.array(["a", "bc"]), ragged]))
    assert found[:2] == [12, "é"]
    assert found[2].tolist() == ["a", "bc"]
    assert [boxes.tolist() for boxes in found[3]] == [[[1] * 4], [[0] * 4] * 2]


def test_python_2_with_numpy_1(tmp_path):
    data = (
        b"\x80\x02cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x01K\x04\x86cnumpy\ndtype\nU\x02u2K\x00K\x01\x87R"
        b"(K\x03U\x01<NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
        b"\x89U\x08\x01\x00\x02\x00\xc8\x00\xf4\x01tb."
    )
    assert pickle.loads(data, encoding="latin1").tolist() == [[1, 2, 200, 500]]
    assert load(tmp_path, data).tolist() == [[1, 2, 200, 500]]


def test_detectron2s_box_mode_is_a_number(tmp_path):
    enum = b"cdetectron2.structures.boxes\nBoxMode\n"
    assert load(tmp_path, enum + b"K\x01\x85R.") == 1
    assert load(tmp_path, b"cbuiltins\ngetattr\n" + enum + b"VXYWH_ABS\n\x86R.") == 1


def test_code_does_not_run(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(pickle.UnpicklingError, match="mkdir"):
        load(tmp_path, pickle.dumps(np.array([Maker()])))
    assert not (tmp_path / "made").exists()


def test_bytes_never_become_objects(tmp_path):
    class Pointers:
        def __reduce__(self):
            return np.ndarray, ((1,), np.dtype(object), bytes(8))

    assert load(tmp_path, pickle.dumps(Pointers())) is None
