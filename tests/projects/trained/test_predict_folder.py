import csv
import json
import shutil

import pytest
from PIL import Image

from cpe_wsod.predict_folder import PredictFolder
from detectron2_ext.data import decoding
from detectron2_ext.engine import inference
from detectron2_ext.proposals import source


def contents(folder):
    """The files that a user sees."""
    files = {p.relative_to(folder).as_posix(): p for p in folder.rglob("*") if p.is_file()}
    return {name: path.read_bytes() for name, path in files.items() if not name.startswith(".cpe-predict")}


def detected(folder):
    return {row["file_name"] for row in json.loads((folder / "detections.json").read_text())}


def skipped(folder):
    with open(folder / "skipped.csv", encoding="utf-8-sig", newline="") as file:
        return {row["file"]: row["reason"] for row in csv.DictReader(file)}


@pytest.fixture
def card(photos, tmp_path):
    (tmp_path / "card/day").mkdir(parents=True)
    for photo, name in zip(photos, ("a.jpg", "day/b.jpg"), strict=False):
        shutil.copy(photo, tmp_path / "card" / name)
    return tmp_path / "card"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize("one_by_one", [False, True])
def test_bad_files_are_listed_and_the_rest_is_done(cpe, trained, card, out, monkeypatch, one_by_one):
    monkeypatch.setattr(decoding, "MAX_PIXELS", 30_000)
    Image.new("RGB", (200, 200)).save(card / "huge.png")
    (card / '=1+1,"é".jpg').write_bytes((card / "a.jpg").read_bytes()[:-500])
    (card / "gone.jpg").symlink_to("nowhere")
    (card / "clips").mkdir()
    for name in ("clips/c.MP4", "d.nef"):
        (card / name).touch()
    printed = cpe("predict", trained, *(card.iterdir() if one_by_one else [card]), "--output", out)
    assert detected(out) == {"a.jpg", "day/b.jpg"} and "Images: 2." in printed.out
    causes = {"huge.png": "limit", './=1+1,"é".jpg': "truncated", "gone.jpg": "missing"}
    causes |= {"clips/c.MP4": "video", "d.nef": "camera RAW"}
    assert skipped(out).keys() == causes.keys()
    for name, cause in causes.items():
        assert cause in skipped(out)[name] and name.removeprefix("./") in printed.err


def test_with_no_usable_image_it_fails_and_keeps_the_last_results(cpe, trained, card, out):
    cpe("predict", trained, card, "--output", out)
    before = contents(out)
    with pytest.raises(SystemExit, match=r"no image can be used:\s+gone\.jpg: missing"):
        cpe("predict", trained, card / "gone.jpg", "--output", out)
    assert contents(out) == before


def test_files_that_go_during_the_work_are_skipped(cpe, trained, card, out, monkeypatch):
    shutil.copy(card / "a.jpg", card / "c.jpg")
    Image.new("RGB", (41, 43), "teal").save(card / "d.png")
    read, clear = source.read_image, PredictFolder.clear
    monkeypatch.setattr(source, "read_image", lambda *a: (card / "d.png").unlink(True) or read(*a))
    monkeypatch.setattr(PredictFolder, "clear", lambda *a: (card / "c.jpg").unlink() or clear(*a))
    cpe("predict", trained, card, "--output", out)
    assert detected(out) == {"a.jpg", "day/b.jpg"} and skipped(out).keys() == {"c.jpg", "d.png"}


@pytest.mark.parametrize(("width", "bbox"), [(160, [9, 0, -5, 10]), (320, [9, 0, 5, 10]), (160, None)])
def test_bad_true_boxes_do_not_stop_it(cpe, trained, card, out, width, bbox):
    coco = {
        "images": [{"id": 7, "file_name": "a.jpg", "width": width, "height": 120}],
        "annotations": [{"image_id": 7, "category_id": 1, "bbox": box} for box in ([0, 0, 9, 9], bbox)],
        "categories": [{"id": 1, "name": "thing"}],
    }
    (card / "d.json").write_text(json.dumps(coco))
    cpe("predict", trained, card / "d.json", "--output", out)
    assert detected(out) == {"a.jpg"}


@pytest.mark.parametrize("used", [False, True])
@pytest.mark.parametrize(
    "name",
    ["detections.json", "detections.spare.json", "detections.classes.json", "skipped.csv", "counts.csv"],
)
def test_a_file_of_the_users_is_refused(cpe, trained, card, out, name, used):
    out.mkdir()
    if used:
        cpe("predict", trained, card, "--output", out)
    shutil.copy(trained / "eval/val/detections.json", out / name)
    before = contents(out)
    with pytest.raises(SystemExit, match=f"{name} would be overwritten"):
        cpe("predict", trained, card, "--output", out)
    assert contents(out) == before and (used or list(out.iterdir()) == [out / name])


def test_an_evaluations_folder_is_refused(cpe, run, toy):
    before = contents(run)
    with pytest.raises(SystemExit, match="would be overwritten"):
        cpe("predict", run, toy["val"], "--output", run / "eval/val")
    assert contents(run) == before


@pytest.mark.parametrize("manifest", [True, False])  # the first release wrote none
def test_a_second_call_leaves_only_its_own_files_and_the_users(cpe, trained, card, out, tmp_path, manifest):
    cpe("predict", trained, card, "--output", out)
    if not manifest:
        shutil.rmtree(out / ".cpe-predict")
        for table in out.glob("*.csv"):
            table.unlink()
    users = {"pictures/mine.jpg": (card / "a.jpg").read_bytes(), "notes.txt": b"keep"}
    if manifest:
        users["pictures/favourite.jpg"] = (out / "pictures/a.jpg").read_bytes()
    for name, content in users.items():
        (out / name).write_bytes(content)
    for folder in (out, tmp_path / "fresh"):
        cpe("predict", trained, card / "day", "--output", folder)
    assert contents(out) == contents(tmp_path / "fresh") | users and not (out / "pictures/day").exists()


def test_without_a_manifest_detections_of_other_images_are_refused(cpe, trained, card, out):
    cpe("predict", trained, card, "--output", out)
    shutil.rmtree(out / ".cpe-predict")
    shutil.copy(trained / "eval/val/detections.json", out)
    with pytest.raises(SystemExit, match="would be overwritten"):
        cpe("predict", trained, card, "--output", out)


def test_a_call_that_is_cut_off_leaves_no_mix(cpe, trained, card, photos, out, monkeypatch):
    monkeypatch.setenv("CPE_CACHE", str(out.with_name("cache")))
    (card / "c.nef").touch()
    cpe("predict", trained, card, "--output", out)
    first, calls, detect = contents(out), iter([1]), inference.detect_one
    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        patch.setattr(inference, "detect_one", lambda *args: next(calls) and detect(*args))
        cpe("predict", trained, *photos[2:4], "--output", out)
    assert list(contents(out)) == [f"pictures/{photos[2].name}"]
    (out / f"pictures/.{'0' * 32}.partial").touch()  # as a kill leaves it
    cpe("predict", trained, card, "--output", out)
    assert contents(out) == first


def test_the_second_of_two_at_once_is_refused(cpe, trained, card, out):
    with PredictFolder(out).claim([]), pytest.raises(SystemExit, match="another cpe predict"):
        cpe("predict", trained, card, "--output", out)
    assert not contents(out)


def test_a_sheet_among_new_photos_leaves_the_models_category_ids(trained, photos, tmp_path, cpe):
    (folder := tmp_path / "card").mkdir()
    shutil.copy(photos[0], folder / "a.jpg")
    (folder / "tags.csv").write_text("image,tags\na.jpg,redcap\n")
    cpe("predict", trained, folder, "--output", tmp_path / "out")
    rows = json.loads((tmp_path / "out/detections.json").read_text())
    ids = {(row["category_name"], row["category_id"]) for row in rows}
    assert ids == {("bluebill", 1), ("goldcrest", 2), ("redcap", 3)}
