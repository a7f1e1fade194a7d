"""How a dataset is read, and what would spoil a run on it."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from detectron2_ext.utils.errors import InputError

from .arguments import StrPath

if TYPE_CHECKING:
    from detectron2_ext.data.dataset import Dataset

SAMPLE = 16  # images on which the built-in search is tried
LOW_RECALL = 70  # percent


def check(dataset: StrPath, *, proposals: StrPath | None = None) -> dict[str, Any]:
    """Check a dataset. The result is what `cpe check --json` prints.

    What would stop a run is listed under "errors", and what might spoil one under "warnings". Only a dataset
    that cannot be read at all raises an InputError.

    Args:
        dataset: a dataset's name or path.
        proposals: a proposal file to check, in place of trying the built-in search on a few images.
    """
    return findings(os.fspath(dataset), os.fspath(proposals or ""))


def findings(
    spec: str, proposal_file: str, on_summary: Callable[[dict[str, Any]], None] = lambda summary: None
) -> dict[str, Any]:
    """`check`. `on_summary` gets the counts of images and classes before the slow checks start."""
    from dataclasses import replace

    from detectron2_ext.data.checks import check_left_out, check_tags
    from detectron2_ext.data.entries import IncompleteBoxes
    from detectron2_ext.data.images import inspect_images
    from detectron2_ext.data.load import load_with_usable_boxes

    # One error does not hide the others.
    errors, warnings, proposals = [], [], None
    dataset, box_error = load_with_usable_boxes(spec)
    dataset = dataset.without(dataset.copies)
    if isinstance(box_error, IncompleteBoxes):
        warnings.append(f"{box_error}.")
    elif box_error:
        errors.append(f"the tags can be read, but not the ground-truth boxes: {box_error}")
    summary = _summary(dataset)
    on_summary(summary)
    try:
        dataset = replace(dataset, records=tuple(inspect_images(dataset.records)))
        if not dataset.why_unlabelled:
            proposals = _try_proposals(dataset, proposal_file, warnings)
    except InputError as error:
        errors.append(str(error))
    try:
        warnings = check_tags(dataset) + warnings
    except InputError as error:
        warnings = check_left_out(dataset) + warnings
        errors.append(str(error))
    return summary | {"proposals": proposals, "warnings": warnings, "errors": errors}


def _summary(dataset: "Dataset") -> dict[str, Any]:
    from detectron2_ext.data.checks import images_by_class

    return {
        "dataset": dataset.name,
        "images": len(dataset.records),
        "untagged": sum(not record.tags for record in dataset.records),
        "classes": {name: len(images) for name, images in images_by_class(dataset).items()},
        "true_boxes": sum(len(truth.boxes) for truth in dataset.truth or ()),
        "notes": list(dataset.notes),
    }


def _try_proposals(dataset: "Dataset", file: str, warnings: list[str]) -> dict[str, Any]:
    """The proposals' counts and recall. What is wrong with them is added to `warnings`."""
    from detectron2_ext.data.checks import check_proposals
    from detectron2_ext.evaluation.overlap import recall
    from detectron2_ext.proposals.source import get_proposals

    chosen = slice(None, None, 1 if file else -(-len(dataset.records) // SAMPLE))
    records, truth = dataset.records[chosen], (dataset.truth or ())[chosen]
    proposals = get_proposals(records, file)
    counts = [len(boxes) for boxes in proposals]
    warnings += check_proposals(records, proposals)
    objects = sum(int((~each.difficult).sum()) for each in truth)
    percent = float(recall(truth, proposals)) if objects else None
    if percent is not None and percent < LOW_RECALL:
        warnings.append(
            f"Only {percent:.0f}% of the objects have a proposal that fits. "
            "Methods that choose among proposals, such as CPE and OICR, will miss the rest."
        )
    return {
        "file": file or None,
        "images": len(records),
        "mean": sum(counts) / len(counts),
        "least": min(counts),
        "most": max(counts),
        "objects": objects,
        "recall": percent,
    }
