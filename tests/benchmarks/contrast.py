"""Does a run's contrast rank proposals by their IoU with the ground truth, and by more than their size?

It prints a row of correlations for each checkpoint, also while the run trains. For a curve, train with
SOLVER.CHECKPOINT_PERIOD 250 SOLVER.CHECKPOINTS_KEPT 100.
"""

import argparse

import numpy as np
import torch

from cpe_core.geometry import area, iou
from cpe_wsod import Detector
from cpe_wsod.explain import find_explainer, middle_view
from detectron2_ext import runs
from detectron2_ext.data.load import load_dataset
from detectron2_ext.engine import checkpoints
from detectron2_ext.utils.errors import plain_errors

COLUMNS = ("contrast~IoU", "contrast~area", "area~IoU", "contrast~IoU at equal area")


def correlations(contrast, overlap, log_area):
    """COLUMNS, over the proposals of one image and class. A constant contrast correlates with nothing: 0."""
    with np.errstate(invalid="ignore", divide="ignore"):
        r = np.corrcoef([contrast, overlap, log_area])
        both, size, by_size = r[0, 1], r[0, 2], r[1, 2]
        partial = (both - size * by_size) / np.sqrt((1 - size**2) * (1 - by_size**2))
    return np.nan_to_num([both, size, by_size, partial], posinf=0, neginf=0)


@torch.no_grad()
def follow(run, dataset):
    """Yields each checkpoint's iteration, and the mean of `correlations` over the images' tags."""
    detector = Detector(run, "cpu")
    model, split = detector.model, detector.split(dataset)
    explainer = find_explainer(model, detector.run)
    samples = [detector.mapper(record, proposals[row]) for record, proposals, row in split.items()]
    bags = []
    for path in runs.checkpoints(detector.run):
        iteration, rows = checkpoints.load(path, model)["updates"], []
        if not (bags and model.frozen):  # the contrast reads only the feature map and the boxes
            bags = [model.bag(sample, middle_view(sample)) for sample in samples]
        for sample, bag, record, truth in zip(samples, bags, dataset.records, dataset.truth, strict=True):
            contrast, log_area = explainer.explain(bag).nanmean(0), area(sample.proposals).log()
            for tag in record.tags:
                overlap = iou(sample.proposals, torch.tensor(truth.boxes[truth.classes == tag]).float()).amax(
                    1
                )
                column = model.classes.index(dataset.classes[tag])
                rows.append(correlations(contrast[:, column], overlap, log_area))
        yield iteration, np.mean(rows, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--images", type=int, default=100, help="10 are enough to drop a poor reading")
    args = parser.parse_args()
    dataset = load_dataset(args.dataset).first(args.images)
    for run in args.runs:
        print(f"{run}\niteration", *COLUMNS, sep="  ")
        for iteration, figures in follow(run, dataset):
            cells = (f"{value:{len(name)}.2f}" for name, value in zip(COLUMNS, figures, strict=True))
            print(f"{iteration:9}", *cells, sep="  ", flush=True)


if __name__ == "__main__":
    with plain_errors():
        main()
