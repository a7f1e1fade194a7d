"""What the writers in formats/ are given, and the step that they share: writing the images."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from detectron2_ext.data.dataset import Record
from detectron2_ext.data.export_images import ExportedImage
from detectron2_ext.utils.progress import parallel

NOTE = "Model-labelled pseudo boxes from cpe-wsod"


class Output(Protocol):
    """A folder that is being written. Names are relative to it, and threads may share it."""

    def new_file(self, name: str) -> Path: ...

    def write_text(self, name: str, text: str) -> None: ...


@dataclass(frozen=True)
class LabelledImage:
    """One image to export, with its N boxes.

    Attributes:
        record: Inspected, so that it has its size and digest.
        file: How its picture is written.
        boxes: [N, 4] x1 y1 x2 y2, in pixels.
        classes: [N] indices into Export.classes.
        scores: [N].
    """

    record: Record
    file: ExportedImage
    boxes: np.ndarray
    classes: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True)
class Export:
    """A dataset to write: its `images`, the names of its `classes`, and their `category_ids` for COCO."""

    images: Sequence[LabelledImage]
    classes: Sequence[str]
    category_ids: Sequence[int]

    @property
    def names(self) -> list[str]:
        return [image.record.name for image in self.images]

    def write_images(self, output: Output, subfolder: str, stems: Sequence[str]) -> list[str]:
        """Put the images in `subfolder`, and return their names. sources.json leads to the originals."""

        def write(row: int) -> str:
            file = self.images[row].file
            file.write(output.new_file(f"{subfolder}/{stems[row]}{file.suffix}"))
            return stems[row] + file.suffix

        names = list(parallel(write, range(len(self.images)), "Writing images"))
        output.write_text(
            "sources.json", json.dumps(dict(zip(names, self.names, strict=True)), indent=1) + "\n"
        )
        return names
