import numpy as np
import pytest

from detectron2_ext.evaluation.breakdown import KINDS, breakdown, format_breakdown, kinds_of
from detectron2_ext.evaluation.score import score

LEFT, RIGHT, DOG, FAR = [0, 0, 100, 100], [120, 0, 220, 100], [0, 200, 100, 300], [500, 500, 600, 600]
HEAD = [10, 10, 40, 40]
OBJECTS = [("cat", LEFT), ("cat", RIGHT), ("dog", DOG)]


@pytest.mark.parametrize(
    ("box", "proposals", "kind"),
    [
        ([5, 5, 100, 100], None, "hit"),
        (HEAD, None, "part of the object"),
        ([0, 0, 220, 100], None, "several objects merged"),
        ([0, 50, 100, 150], None, "too loose or shifted"),
        ([-300, -300, 110, 110], None, "too loose or shifted"),
        (DOG, None, "wrong class"),
        (FAR, None, "background"),
        (HEAD, [HEAD, LEFT], "part of the object"),
        (HEAD, [HEAD, RIGHT], "no good proposal"),
        (FAR, [FAR, RIGHT], "background"),
        (FAR, [FAR], "no good proposal"),
    ],
)
def test_each_kind(make_dataset, box, proposals, kind):
    truth = make_dataset(OBJECTS).truth[0]
    kinds = kinds_of(np.array([box, RIGHT]), np.array([0, 0]), truth, proposals and np.array(proposals))
    assert [KINDS[index] for index in kinds] == [kind, "hit"]


def test_both_views(make_dataset, make_results):
    dataset = make_dataset(OBJECTS, [("cat", LEFT)], [])
    first = [("cat", LEFT, 0.9), ("cat", LEFT, 0.8), ("cat", RIGHT, 0.1)]
    results = make_results(first, [("cat", HEAD, 0.2)], [("cat", LEFT, 0.7)])

    def seen(view):
        counts = breakdown(dataset, results, view=view)
        return {name: {kind: n for kind, n in entry.items() if n} for name, entry in counts.items()}

    assert seen("best") == {"cat": {"hit": 1, "part of the object": 1}, "dog": {"missed": 1}}
    assert seen("ranked")["cat"] == {"hit": 1, "duplicate": 1, "background": 1, "missed": 2}
    total = format_breakdown(breakdown(dataset, results)).splitlines()[-1]
    assert total.split() == ["(all)", "1", "1", "0", "0", "0", "0", "1"]


def test_hits_are_corloc(scene, make_dataset, make_results):
    dataset, results = make_dataset(*scene[0]), make_results(*scene[1])
    percentages = {
        name: 100 * entry["hit"] / sum(entry.values()) for name, entry in breakdown(dataset, results).items()
    }
    assert percentages == {
        name: entry["CorLoc"] for name, entry in score(dataset, results)["classes"].items()
    }
