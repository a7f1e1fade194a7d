"""What to do next for a run, from its facts. The steps that change the data come first."""

from collections.abc import Iterator
from typing import NamedTuple

from detectron2_ext.data.checks import RARE
from detectron2_ext.runs import SUSPECT_TABLE
from detectron2_ext.utils.errors import join_truncated

from .origin import counted, uses_masks
from .runs import Run

NEARLY_ALL = 0.9  # the fraction of the images from which a class has too few without it
WEAK = 0.6  # a class is hard if its tag AP gets less than this fraction of the way from guessing to 100
NAMES = 10  # the most classes that a step names


class Step(NamedTuple):
    """One thing to do: its title, the reason with the remedy, and any commands."""

    title: str
    text: str
    commands: tuple[str, ...] = ()


def next_steps(run: Run) -> list[Step]:
    return [*_tag_steps(run), *_class_steps(run), *_box_steps(run), *_measuring_steps(run), _use_step()]


def _tag_steps(run: Run) -> Iterator[Step]:
    if run.tag_check and (suspects := run.tag_check.suspects):
        yield Step(
            f"Check the tags of {counted(len(suspects), 'image')}",
            f"They are listed above, and in {SUSPECT_TABLE}. Correct those that are wrong in your dataset, "
            "then fit again with --overwrite.",
        )


def _training_counts(run: Run) -> tuple[int, dict[str, int]]:
    """The number of training images, and of those with each tag. Empty when the run does not tell."""
    if run.tag_check:
        return run.tag_check.images, run.tag_check.counts
    for evaluation in run.evaluations:
        if evaluation.trained_on and not evaluation.first and (tags := evaluation.analysis.get("tags")):
            return evaluation.analysis["images"], {name: figures["images"] for name, figures in tags.items()}
    return 0, {}


def _class_steps(run: Run) -> Iterator[Step]:
    (images, counts), check = _training_counts(run), run.tag_check
    if rare := [f"{name} ({count})" for name, count in counts.items() if count < RARE]:
        yield Step(
            "Add images of the rare classes",
            f"Fewer than {RARE} images are tagged {join_truncated(rare, NAMES)}. That is usually too few.",
        )
    if check and check.together:
        pairs = join_truncated(map(" and ".join, check.together), NAMES, "; ")
        yield Step(
            "Separate the classes that occur together",
            f"These are nearly always in the same images: {pairs}. Tags cannot say which object is which, so "
            "their boxes may coincide or be swapped. Add images with only one of them, or draw a few boxes.",
        )
    if common := [name for name, count in counts.items() if count >= NEARLY_ALL * images]:
        yield Step(
            "Add images without the commonest classes",
            f"Nearly every image is tagged {join_truncated(common, NAMES)}. Tags locate a class by comparing "
            "images with and without it. Add some that lack it, or draw a few boxes.",
        )
    figures = check.classes if check else {}
    guessing = {name: 100 * counts[name] / images for name in figures if name not in common}
    if hard := [name for name, low in guessing.items() if figures[name].ap < low + WEAK * (100 - low)]:
        yield Step(
            "Look at the hard classes",
            f"In new images, {join_truncated(hard, NAMES)} could not be told well from the rest. Check that "
            "each is tagged wherever it shows, and add varied images of it.",
        )


def _box_steps(run: Run) -> Iterator[Step]:
    if run.is_fit and uses_masks(run.settings):
        yield Step(
            "If boxes are still off, correct some more" if run.drawn else "Correct the boxes of a few images",
            "Tags do not say where an object ends. If boxes in the pictures above hold only part of an "
            "object, or several objects, correct some in the page that the first command writes. Give the "
            "file that it saves to the second.",
            ("cpe review RUN", "cpe fit DATASET --boxes FILE --output NEW_RUN"),
        )


def _measuring_steps(run: Run) -> Iterator[Step]:
    held_out = [evaluation for evaluation in run.evaluations if not evaluation.trained_on]
    if any(evaluation.scores for evaluation in held_out):
        return
    text = (
        "Its other images have only tags, so nothing here says how well boxes fit in new images. Give images "
        "with a box around every object."
        if held_out
        else "The detector has been run on no image that it did not learn from. Give it some. With tags they "
        "show what it finds, and with boxes also how well its boxes fit."
    )
    command = (
        f"cpe fit DATASET{' --boxes FILE' if run.drawn else ''} --output RUN --val OTHER_IMAGES"
        if run.is_fit
        else "cpe train --config-file RUN/config.yaml --eval-only DATASETS.TEST OTHER_IMAGES"
    )
    yield Step("Measure it on other images", f"{text} This does not train again.", (command,))


def _use_step() -> Step:
    return Step(
        "Use it", "This draws and counts boxes in new photos.", ("cpe predict RUN PHOTOS --output DIR",)
    )
