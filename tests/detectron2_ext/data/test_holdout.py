from collections import Counter

import numpy as np
import pytest

from detectron2_ext.data.holdout import hold_out


@pytest.mark.parametrize("seed", range(30))
def test_the_split_keeps_classes_in_training_and_copies_together(seed):
    rng = np.random.default_rng(seed)
    digests = [str(n) for n in rng.integers(0, 40, rng.integers(1, 60))]
    labels = [rng.geometric(0.3, rng.integers(0, 4)).tolist() for _ in digests]
    in_val = hold_out(digests, labels)
    assert len(set(zip(digests, in_val, strict=True))) == len(set(digests))
    trained_on = {c for classes, val in zip(labels, in_val, strict=True) if not val for c in classes}
    assert trained_on == {c for classes in labels for c in classes} and not all(in_val)
    assert hold_out(digests[::-1], labels[::-1]) == in_val[::-1]


def test_the_split_takes_a_fifth_of_each_class():
    labels = [[0]] * 100 + [[1]] * 5 + [[2]] + [[]] * 4
    in_val = hold_out([f"{n:03}" for n in range(110)], labels)
    assert Counter(tuple(c) for c, val in zip(labels, in_val, strict=True) if val) == {(0,): 21, (1,): 1}
