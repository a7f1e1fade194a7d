"""Splitting labelled images into a training and a validation set."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

VAL_FRACTION = 0.2
ALL_PICTURES = -1  # counted like a class that every picture has


def hold_out(digests: Sequence[str], labels: Sequence[Iterable[int]]) -> list[bool]:
    """Whether each image goes to validation, given its file's digest and the classes of its boxes.

    Images with the same digest are one picture, and stay together. Validation takes about VAL_FRACTION of
    each class's pictures, rarest class first, and of all pictures. At least half of every class stays in
    training, so validation is empty when each picture is the only one of some class.
    The digests decide among equals, so the images' order and names do not matter.
    """
    classes_of: dict[str, set[int]] = defaultdict(lambda: {ALL_PICTURES})
    for digest, classes in zip(digests, labels, strict=True):
        classes_of[digest].update(classes)
    pictures_of = defaultdict(list)
    for digest in sorted(classes_of):
        for label in classes_of[digest]:
            pictures_of[label].append(digest)

    val: set[str] = set()
    val_counts: Counter[int] = Counter()
    for label in sorted(pictures_of, key=lambda c: (c == ALL_PICTURES, len(pictures_of[c]), c)):
        wanted = max(round(VAL_FRACTION * len(pictures_of[label])), int(label == ALL_PICTURES))
        for digest in pictures_of[label]:
            if val_counts[label] >= wanted:
                break
            classes = classes_of[digest]
            if digest not in val and all(val_counts[c] < len(pictures_of[c]) // 2 for c in classes):
                val.add(digest)
                val_counts.update(classes)
    return [digest in val for digest in digests]
