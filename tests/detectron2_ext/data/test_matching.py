import pytest

from detectron2_ext.data.dataset import Record
from detectron2_ext.data.matching import match_ids

RECORDS = [Record(key, f"day/{key + 1:06}.jpg", "", None) for key in range(3)]


@pytest.mark.parametrize("cover_records", [False, True])
@pytest.mark.parametrize(
    ("ids", "positions"),
    [
        ([2, "0", 1.0], [2, 0, 1]),
        (["000003", "000001", "000002"], [2, 0, 1]),
        ([1, 2, 3], [0, 1, 2]),  # 3 is no id, so 1 and 2 are file names too
        (["day/000002.jpg", "other"], [1, None]),
    ],
)
def test_one_spelling_serves_all_ids(ids, positions, cover_records):
    assert match_ids(RECORDS, ids, cover_records=cover_records) == positions
