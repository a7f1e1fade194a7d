"""Does a trained run's contrast rank proposals by their true IoU, and by more than their size?"""

import argparse

import numpy as np
import torch

from cpe_core.geometry import iou
from cpe_wsod import Detector
from detectron2_ext.data.load import load_dataset


@torch.no_grad()
def correlations(detector, split):
    """[pairs, 3, 3] among contrast, true IoU and log area, over the proposals of each image and tag."""
    plugin, matrices = detector.model.head.plugins[0], []
    for (record, proposals, row), truth in zip(split.items(), split.dataset.truth, strict=True):
        sample = detector.mapper(record, proposals[row])
        boxes, contrast = sample.proposals, plugin.explain(detector.model.bag(sample)).nanmean(0)
        area = (boxes[:, 2:] - boxes[:, :2]).prod(1).log()
        for tag in record.tags:
            overlap = iou(boxes, torch.tensor(truth.boxes[truth.classes == tag]).float()).amax(1)
            class_contrast = contrast[:, detector.classes.index(split.dataset.classes[tag])]
            matrices.append(np.corrcoef([class_contrast, overlap, area]))
    return np.array(matrices)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--images", type=int, default=100)
    args = parser.parse_args()
    for run in args.runs:
        detector = Detector(run, "cpu")
        r = correlations(detector, detector.split(load_dataset(args.dataset).first(args.images)))
        both, size, by_size = r[:, 0, 1], r[:, 0, 2], r[:, 1, 2]
        partial = (both - size * by_size) / np.sqrt((1 - size**2) * (1 - by_size**2))
        names = (
            "contrast with IoU",
            "contrast with area",
            "area with IoU",
            "contrast with IoU at equal area",
        )
        figures = zip(names, np.nanmean([both, size, by_size, partial], 1), strict=True)
        print(run, *(f"{name}: {value:.2f}" for name, value in figures), sep="\n  ")


if __name__ == "__main__":
    main()
