"""Label Studio's JSON export: a list of tasks, each with its image in `data` and its `annotations`.

Its CSV and JSON-MIN exports are tables.
"""

from pathlib import Path
from typing import Any

from detectron2_ext.data.entries import (
    Box,
    Label,
    Listing,
    checked_box,
    listed_entries,
    merge_tags_and_objects,
    rotated_box,
    stated_size,
)
from detectron2_ext.data.layout import is_image
from detectron2_ext.data.locate import ImageFinder, clean_name
from detectron2_ext.data.parsing import class_name, naming
from detectron2_ext.data.spec import Spec, ambiguous
from detectron2_ext.utils.errors import InputError, join_truncated


def is_label_studio(data: Any) -> bool:
    first = data[0] if isinstance(data, list) and data else None
    return isinstance(first, dict) and isinstance(first.get("data"), dict) and "annotations" in first


def read_label_studio(file: Path, tasks: list[dict], spec: Spec, boxes: bool) -> Listing:
    """A task that nobody annotated has unknown tags. Of several annotations, the latest counts."""
    with naming(file):
        located = ImageFinder(file, spec).locate(_image(task, spec) for task in tasks)
        results = [_latest_results(task) for task in tasks]
        controls = _chosen_controls(file, [result for each in results for result in each or ()], spec)

    labels: dict[str, list[Label] | None] = {}
    sizes: dict[str, tuple[int, int]] = {}
    objects: set[str] = set()
    for name, task_results in zip(located.names, results, strict=True):
        tags, shapes = [], []
        with naming(f"{file}, image {name}"):
            for result in task_results or ():
                if result.get("from_name") not in controls:
                    continue
                if _is_shape(result):
                    sizes[name] = stated_size(result.get("original_width"), result.get("original_height"))
                    box = _box(result["value"], *sizes[name]) if boxes and all(sizes[name]) else None
                    shapes += [Label(tag, box=box) for tag in _names(result)]
                else:
                    tags += _names(result)
        objects.update(shape.name for shape in shapes)
        if task_results is not None or name not in labels:
            labels[name] = None if task_results is None else merge_tags_and_objects(tags, shapes)
    entries = listed_entries(located.folder, labels)
    for entry in entries:
        entry.size = sizes.get(entry.name, (0, 0))
    note = f"The tags are Label Studio's {join_truncated(map(repr, controls))}, as last annotated."
    return Listing(entries, notes=[note, *located.notes], objects=objects)


def _image(task: dict, spec: Spec) -> str:
    data = task["data"]
    files = (key for key, value in data.items() if isinstance(value, str) and is_image(clean_name(value)))
    return data[spec.get("image") or ("image" if "image" in data else next(files, "image"))]


def _latest_results(task: dict) -> list[dict] | None:
    done = [each for each in task["annotations"] if not (each.get("was_cancelled") or each.get("skipped"))]
    if not done:
        return None
    return max(reversed(done), key=lambda each: each.get("created_at") or "").get("result") or []


def _chosen_controls(file: Path, results: list[dict], spec: Spec) -> list[str]:
    """The names of the labelling controls to read. A project may ask for the weather beside the animal."""
    examples = {result["from_name"]: names for result in results if (names := _names(result))}
    if chosen := spec.get_list("tags"):
        if unknown := [name for name in chosen if name not in examples]:
            raise InputError(f"{file}: no control {unknown[0]!r}. It has {join_truncated(examples, 20)}")
        return chosen
    if len(examples) > 1:
        choices = {
            spec.with_option("tags", name): f"({join_truncated(each)})" for name, each in examples.items()
        }
        choices[spec.with_option("tags", ",".join(examples))] = ""
        raise ambiguous(file, f"the tags could be any of {join_truncated(map(repr, examples))}", choices)
    return list(examples)


def _names(result: dict) -> list[str]:
    kind, value = result.get("type", ""), result.get("value", {})
    if kind == "taxonomy":
        return [class_name(path[-1]) for path in value["taxonomy"]]
    return list(map(class_name, value.get(kind, ()))) if kind == "choices" or kind.endswith("labels") else []


def _is_shape(result: dict) -> bool:
    return result.get("type", "").endswith("labels")


def _box(value: dict, width: int, height: int) -> Box | None:
    """In pixels, from percent. A rectangle turns about its top left corner."""
    if "points" in value:
        xs, ys = zip(*((x * width / 100, y * height / 100) for x, y in value["points"]), strict=True)
        return checked_box(min(xs), min(ys), max(xs), max(ys))
    if "height" not in value:  # a brush stroke, an ellipse or a key point
        return None
    x, y = value["x"] * width / 100, value["y"] * height / 100
    box = checked_box(x, y, x + value["width"] * width / 100, y + value["height"] * height / 100)
    return rotated_box(box, value.get("rotation") or 0, (x, y))
