"""Selective Search beside OpenCV's fast mode, and the cost of opening a COCO-sized store."""

import io
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from detectron2_ext.data.dataset import Record
from detectron2_ext.data.images import read_image
from detectron2_ext.data.load import load_dataset
from detectron2_ext.evaluation.overlap import recall
from detectron2_ext.proposals.source import get_proposals
from detectron2_ext.proposals.store import Row, dump_store
from detectron2_ext.utils.boxes import iou


def opencv_search(image, least_side):
    """Fast mode's boxes in its own order, without those that the built-in search would call too small."""
    import cv2

    search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(np.ascontiguousarray(image[..., ::-1]))
    search.switchToSelectiveSearchFast()
    boxes = search.process().astype(np.float32)
    boxes = boxes[boxes[:, 2:].min(axis=1) >= least_side]
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def selective_search_rows(dataset_spec, count):
    """Both searches in turn, on one thread, on the first `count` images of a dataset. Recall needs boxes.

    Seconds are of processor time per image. "Equal count" cuts both lists of an image to the shorter one.
    """
    import cv2

    from detectron2_ext.proposals.search import MIN_BOX_SIDE, SIDE, selective_search

    dataset = load_dataset(dataset_spec).first(count)
    searches = {
        "ours": selective_search,
        "opencv": lambda image: opencv_search(image, MIN_BOX_SIDE * max(image.shape) / SIDE),
    }
    seconds, found = dict.fromkeys(searches, 0.0), {name: [] for name in searches}
    selective_search(read_image(dataset.records[0].path))  # compiles
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    for record in dataset.records:
        image = read_image(record.path)
        for name, search in searches.items():
            start = time.thread_time()
            found[name].append(search(image))
            seconds[name] += time.thread_time() - start
    cv2.setNumThreads(threads)

    equal = [min(map(len, pair)) for pair in zip(*found.values(), strict=True)]
    rows = {"images": len(equal), "speedup": seconds["opencv"] / seconds["ours"]}
    rows["equal_count"] = float(np.mean(equal))
    for name, proposals in found.items():
        rows[name] = {
            "seconds": seconds[name] / len(equal),
            "boxes": float(np.mean(list(map(len, proposals)))),
        }
        if not dataset.truth:
            continue
        cut = [boxes[:size] for boxes, size in zip(proposals, equal, strict=True)]
        pairs = zip(dataset.truth, cut, strict=True)
        best = [iou(truth.boxes[~truth.difficult], boxes).max(axis=1) for truth, boxes in pairs]
        rows[name] |= {
            "recall_at_equal_count": recall(dataset.truth, cut),
            "mean_best_iou_at_equal_count": float(np.concatenate(best).mean()),
            "recall_at_2000": recall(dataset.truth, (boxes[:2000] for boxes in proposals)),
        }
    return rows


class SparseFile(io.FileIO):
    """Leaves a hole in place of a block of zeros."""

    def write(self, data):
        return self.seek(len(data), io.SEEK_CUR) if data == bytes(len(data)) else super().write(data)


def private_megabytes():
    """Memory of this process that no file backs. Linux only."""
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) / 1024


def worker_megabytes(proposals):
    """All private memory of a fresh worker, interpreter included, after it has read rows all over."""
    for row in range(0, len(proposals), 60):
        proposals[row]
    return private_megabytes()


def store_rows(images=120_000, boxes=2000):
    """Seconds to open a store and match every image to its row, and a worker's private memory."""
    records = [Record(i, f"{i:012}.jpg", "", None, 640, 480, f"{i:032x}") for i in range(images)]
    zeros = np.zeros((boxes, 4), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "large.store")
        with SparseFile(path, "w") as file:
            dump_store(file, (Row(record.id, record.digest, zeros) for record in records))
        start = time.perf_counter()
        proposals = get_proposals(records, str(path))
        seconds = time.perf_counter() - start
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
            megabytes = pool.submit(worker_megabytes, proposals).result()
        return {
            "speedup": path.stat().st_size / 2**20 / megabytes,  # in memory, against holding every box
            "file_gigabytes": path.stat().st_size / 1e9,
            "open_seconds": seconds,
            "worker_private_megabytes": megabytes,
        }
