import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from detectron2_ext.data.dataset import Record
from detectron2_ext.data.limits import MAX_PROPOSALS
from detectron2_ext.proposals.importers import import_rows
from detectron2_ext.utils.errors import InputError

BOX = np.array([[1, 2, 30, 40]])


def record(image_id="a", name=None, width=200, height=100):
    return Record(image_id, name or f"{image_id}.jpg", "", None, width, height, "digest")


def read(path, *records, order=""):
    return [row.boxes.tolist() for row in import_rows(records or [record()], path, order)]


def pkl(folder, **data):
    (folder / "p.pkl").write_bytes(pickle.dumps(data))
    return folder / "p.pkl"


def cells(*items):
    array = np.empty(len(items), object)
    for i, item in enumerate(items):
        array[i] = item
    return array


def test_selective_search_mat_by_name(tmp_path):
    boxes = cells(np.array([[11, 121, 60, 190]], float), np.zeros((0, 0)))
    savemat(tmp_path / "p.mat", {"boxes": boxes, "images": cells("b", "a")})
    assert read(tmp_path / "p.mat", record("a"), record("b")) == [[], [[120, 10, 190, 60]]]


def test_a_mat_without_ids_follows_the_dataset(tmp_path):
    savemat(tmp_path / "p.mat", {"boxes": cells(np.array([[11, 121, 60, 190]]), np.array([[1, 1, 5, 6]]))})
    assert read(tmp_path / "p.mat", record("b"), record("a")) == [[[120, 10, 190, 60]], [[0, 0, 6, 5]]]
    with pytest.raises(InputError, match=r"p\.mat has no ids.* 2 entries for 1 images"):
        read(tmp_path / "p.mat")


def test_an_mcg_folder_is_ranked_by_its_column_of_scores(tmp_path):
    (tmp_path / "part").mkdir()
    data = {"boxes": [[1, 1, 5, 6], [11, 121, 60, 190]], "scores": [[0.1], [0.9]]}
    savemat(tmp_path / "part/COCO_train2014_000000000009.mat", data)
    (tmp_path / "unused.mat").write_bytes(b"not needed, so not parsed")
    assert read(tmp_path, record(9, "000000000009.jpg")) == [[[120, 10, 190, 60], [0, 0, 6, 5]]]


def test_fast_rcnn_demo_boxes(tmp_path):
    savemat(tmp_path / "000004_boxes.mat", {"boxes": np.array([[0, 3, 199, 99]], np.uint16)})
    for path in (tmp_path, tmp_path / "000004_boxes.mat"):
        assert read(path, record("000004")) == [[[0, 3, 200, 100]]]


def test_pcl_pickles_are_inclusive_with_integer_ids(tmp_path):
    path = pkl(tmp_path, indexes=[2008000001, np.int64(12)], boxes=[BOX.astype(np.int16), BOX * 2])
    assert read(path, record("000012"), record("2008_000001")) == [[[2, 4, 61, 81]], [[1, 2, 31, 41]]]


def test_equal_scores_keep_the_files_order(tmp_path):
    boxes = np.array([[i % 100, i // 100, 150, 90] for i in range(3000)])
    path = pkl(tmp_path, ids=["a"], boxes=[boxes], objectness_logits=[np.ones((3000, 1), np.uint8)])
    assert read(path)[0][:2000] == boxes[:2000].tolist()


def test_a_uint16_box_past_the_border_can_be_flipped(tmp_path):
    path = pkl(tmp_path, ids=["a"], boxes=[np.array([[10, 10, 101, 50]], np.uint16)], bbox_mode=0)
    (row,) = import_rows([record(width=100)], path)
    x1, y1, x2, y2 = row.boxes[0]
    assert row.boxes.dtype == np.float32
    assert (100 - x2, y1, 100 - x1, y2) == (0, 10, 90, 50)


def test_detectron2s_xywh_mode_and_boxes_without_area(tmp_path):
    path = pkl(tmp_path, ids=["a"], boxes=[[[10.5, 20, 5, 5], [3, 3, 0, 9]]], bbox_mode=1)
    assert read(path) == [[[10.5, 20, 15.5, 25]]]


def test_a_missing_image_and_the_file_are_named(tmp_path):
    path = pkl(tmp_path, ids=["c", "a"], boxes=[BOX, BOX * 2])
    assert read(path, record("a"), record("c")) == [(BOX * 2).tolist(), BOX.tolist()]
    with pytest.raises(InputError, match=r"p\.pkl has no proposals for 1 of 3 images: b\.jpg"):
        read(path, record("a"), record("b"), record("c"))


def test_ids_that_look_alike_are_kept_apart(tmp_path):
    path = pkl(tmp_path, ids=["12", "012"], boxes=[BOX, BOX * 2])
    assert read(path, record("012"), record("12")) == [(BOX * 2).tolist(), BOX.tolist()]
    with pytest.raises(InputError, match="no proposals for 2 of 2"):
        read(pkl(tmp_path, ids=[1], boxes=[BOX]), record("cat/1"), record("dog/1"))


def test_the_wrong_order_names_the_option_that_fixes_it(tmp_path):
    path = pkl(tmp_path, ids=["a"], boxes=[[[10, 120, 60, 190]]])
    with pytest.raises(InputError, match=r"p\.pkl, image a\.jpg.* leave the 200 x 100 image.*--order yxyx"):
        read(path)
    assert read(path, order="yxyx") == [[[120, 10, 190, 60]]]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"ids": ["a"]}, "key `boxes`"),
        ({"ids": ["a", "b"], "boxes": [BOX]}, "1 box lists and 2 ids"),
        ({"ids": ["a", "a"], "boxes": [BOX, BOX]}, "more than one entry for a.jpg"),
        ({"ids": ["a"], "boxes": [np.ones((2, 5))]}, "not N x 4"),
        ({"ids": ["a"], "boxes": [BOX], "scores": [[1, 2]]}, "1 boxes and 2 scores"),
        ({"ids": ["a"], "boxes": [BOX * np.nan]}, "NaN"),
        ({"ids": ["a"], "boxes": [BOX * 50]}, "another size"),
        ({"ids": ["a"], "boxes": [[[50, 50, 10, 10]]]}, "--order xywh"),
        ({"ids": ["a"], "boxes": [BOX], "bbox_mode": 4}, "bbox_mode is 4"),
        ({"ids": ["a"], "boxes": [BOX.repeat(MAX_PROPOSALS + 1, 0)]}, "over the limit"),
        ({"ids": ["a"], "boxes": [print]}, "only plain data"),
    ],
)
def test_bad_pickles_name_the_file_and_the_cause(tmp_path, data, cause):
    with pytest.raises(InputError, match=rf"p\.pkl.*{cause}"):
        read(pkl(tmp_path, **data))


def test_other_bad_sources(tmp_path):
    with pytest.raises(InputError, match=r"holds no \.mat files"):
        read(tmp_path)
    savemat(tmp_path / "a.mat", {"other": 1})
    with pytest.raises(InputError, match=r"a\.mat: it has no variable `boxes`"):
        read(tmp_path)
    (tmp_path / "p.txt").write_text("1 2 3 4")
    with pytest.raises(InputError, match=r"p\.txt is not a proposal store"):
        read(tmp_path / "p.txt")


@given(st.floats(0, 0.99), st.sampled_from(["p.pkl", "p.mat"]))
def test_truncated_files_are_named(tmp_path_factory, share, name):
    folder = tmp_path_factory.mktemp("cut")
    pkl(folder, ids=["a"], boxes=[BOX])
    savemat(folder / "p.mat", {"boxes": cells(BOX)})
    data = (folder / name).read_bytes()
    (folder / name).write_bytes(data[: int(share * len(data))])
    with pytest.raises(InputError, match=name):
        read(folder / name)


junk = st.recursive(st.none() | st.integers() | st.floats() | st.text(max_size=2), st.lists, max_leaves=8)


@given(junk, junk, junk)
def test_any_plain_data_gives_boxes_or_an_input_error(tmp_path_factory, ids, boxes, scores):
    for names in (ids, ["a"]):
        path = pkl(tmp_path_factory.mktemp("junk"), ids=names, boxes=[boxes], scores=[scores])
        try:
            assert all(0 <= x1 < x2 <= 200 and 0 <= y1 < y2 <= 100 for x1, y1, x2, y2 in read(path)[0])
        except InputError as error:
            assert "p.pkl" in str(error)


@given(st.lists(st.tuples(*[st.integers(0, 49)] * 4, st.integers(0, 2)), min_size=1, max_size=9))
def test_all_layouts_agree(tmp_path_factory, items):
    folder = tmp_path_factory.mktemp("layouts")
    boxes = [[x, y, x + w + 1, y + h + 1] for x, y, w, h, _ in items]
    scores = np.array([item[4] for item in items], np.uint8)
    expected = [[box for top in (2, 1, 0) for box, s in zip(boxes, scores, strict=True) if s == top]]
    assert read(pkl(folder, ids=["a"], boxes=[boxes], objectness_logits=[scores])) == expected
    inclusive = np.array([[x1, y1, x2 - 1, y2 - 1] for x1, y1, x2, y2 in boxes], np.uint16)
    assert read(pkl(folder, indexes=["a"], boxes=[inclusive], scores=[scores])) == expected
    matlab = [[y1 + 1, x1 + 1, y2, x2] for x1, y1, x2, y2 in boxes]
    savemat(folder / "a.mat", {"boxes": matlab, "scores": scores[:, None]})
    assert read(folder) == expected
