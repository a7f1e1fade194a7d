"""Swap some tags of each dataset in a folder, and print how many of those images the tag check lists.

Each dataset is a subfolder with train.json in COCO format. A swap replaces one of an image's tags by a class
that it lacks. The features come from the cache, and nothing is trained but the check's classifier.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from tabulate import tabulate

from cpe_core.fit.tag_check import calibrate, corrections, cross_validate, find_suspects
from cpe_wsod import CONFIGS
from detectron2_ext.builders.pretrained import fetch_weights, load_pretrained
from detectron2_ext.config import load_config
from detectron2_ext.engine import splits
from detectron2_ext.engine.build import build_model
from detectron2_ext.engine.mapper import Mapper
from detectron2_ext.engine.precompute import fill_caches
from detectron2_ext.engine.tag_check import label_matrix, summaries
from detectron2_ext.evaluation.tag_check import class_figures


def swapped(labels, fraction, seed):
    """A copy of `labels` [I, C] with a swap in this fraction of the images, and those images."""
    random, labels = np.random.default_rng(seed), labels.clone()
    possible = np.flatnonzero(labels.any(1) & ~labels.all(1))
    images = random.choice(possible, min(round(fraction * len(labels)), len(possible)), replace=False)
    for row in (labels[image] for image in images):
        old, new = random.choice(np.flatnonzero(row)), random.choice(np.flatnonzero(~row))
        row[old], row[new] = False, True
    return labels, images


def prepared(path):
    cfg = load_config("fit.yaml", ["DATASETS.TRAIN", str(path)], CONFIGS)
    ((dataset, _),) = splits.read_training_sets(cfg)
    splits.set_classes(cfg, [dataset])
    model = build_model(cfg)
    load_pretrained(model, fetch_weights(cfg))
    items = splits.training_items([splits.Split(splits.inspected(cfg, dataset), None)], model.classes)
    mapper = Mapper(cfg, model, training=True, caches=fill_caches(cfg, model, items, ()))
    return model, mapper, [item.record for item in items]


def measure(path, fraction, seeds):
    model, mapper, records = prepared(path)
    start = time.process_time()
    images, labels = list(summaries(model, mapper, records)), label_matrix(records, range(len(model.classes)))
    result = cross_validate(images, labels)
    clean, seconds = len(find_suspects(result, labels)), time.process_time() - start
    aps = [
        class_figures(calibrate(logits, tagged).double().sigmoid().numpy(), tagged.numpy()).ap
        for logits, tagged in zip(result.logits.T[result.checked], labels.T[result.checked], strict=True)
    ]
    rows = []
    for seed in range(seeds):
        noisy, changed = swapped(labels, fraction, seed)
        result = cross_validate(images, noisy)
        top = corrections(result, noisy)[0].argsort(descending=True)[: len(changed)]
        listed = [suspect.image for suspect in find_suspects(result, noisy)]
        rows.append([100 * np.isin(changed, top).mean(), len(listed), 100 * np.isin(changed, listed).mean()])
    (in_top, length, in_list), worst = np.mean(rows, 0), min(row[0] for row in rows)
    return [np.mean(aps), clean, len(changed), in_top, worst, length, in_list, seconds]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the datasets")
    parser.add_argument("--fraction", type=float, default=0.1, help="of the images that get a swap")
    parser.add_argument("--seeds", type=int, default=10, help="how many sets of swaps are drawn")
    args = parser.parse_args()
    if not (paths := sorted(args.folder.glob("*/train.json"))):
        parser.error(f"{args.folder} has no subfolder with a train.json")
    rows = [[path.parent.name, *measure(path, args.fraction, args.seeds)] for path in paths]
    headers = ["Dataset", "Tag mAP", "Listed unswapped", "Swaps", "% in the top as many", "Worst"]
    print(tabulate(rows, [*headers, "Listed", "% listed", "CPU seconds"], "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
