"""What `cpe review` writes, and what it refuses. No browser is needed."""

import base64
import io
import os
import shlex
import shutil
import subprocess
import sys
import tarfile

import pytest
from PIL import Image

from cpe_wsod import InputError, review_run
from cpe_wsod.cli import main
from detectron2_ext.data.drawn_boxes import BoxedImage, store_drawn_boxes
from tests.projects.review.made_runs import make_run, page_data
from tests.runs import ROOT


def images_of(page):
    return {image["name"]: image for image in page_data(page)["images"]}


def boxes_of(image):
    return [[box[key] for key in ("label", "x1", "y1", "x2", "y2")] for box in image["boxes"]]


def picture_of(image):
    return Image.open(io.BytesIO(base64.b64decode(image["picture"].partition(",")[2])))


def test_it_shows_the_confident_boxes_of_the_tags_and_the_best_of_each(run, capsys):
    main(["review", str(run), "--images", "2"])
    assert str(run / "review.html") in capsys.readouterr().out
    images = images_of(run / "review.html")
    assert {name: image["tags"] for name, image in images.items()} == {"a.png": [0], "b.png": [0, 1]}
    assert boxes_of(images["a.png"]) == [[0, 100, 100, 200, 200]]
    assert boxes_of(images["b.png"]) == [[0, 10, 10, 90, 90], [0, 110, 10, 190, 90], [1, 300, 200, 400, 290]]


def test_it_loads_no_torch(run):
    script = "import sys, cpe_wsod.cli as c; c.main(sys.argv[1:]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, "review", run], check=True)


@pytest.mark.parametrize("name", ["review.html", "config.yaml", "eval"])
def test_it_replaces_nothing_but_a_review_page(run, name):
    (run / "review.html").write_text("<title>my notes on cpe review</title>")
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    with pytest.raises(InputError, match=f"{name} is in the way"):
        review_run(run, output=run / name)
    assert before == {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}


@pytest.mark.parametrize("count", [0, -1, 501])
def test_a_count_out_of_range_is_refused(run, count):
    with pytest.raises(InputError, match="1 to 500 images"):
        review_run(run, images=count)


def test_a_run_that_cannot_be_reviewed_says_why(run, tmp_path):
    with pytest.raises(InputError, match="not a run folder"):
        review_run(tmp_path / "photos")
    (tmp_path / "photos").rename(tmp_path / "moved")
    with pytest.raises(InputError, match=r"training set has moved.*tags\.csv"):
        review_run(run)
    shutil.rmtree(run / "eval")
    with pytest.raises(InputError, match="no detections on its training set"):
        review_run(run)
    assert not list(tmp_path.rglob("*.html"))


def test_a_damaged_photo_and_a_second_copy_are_left_out(run, tmp_path, caplog):
    (tmp_path / "photos/b.png").write_bytes(b"not a picture")
    shutil.copy(tmp_path / "photos/c.png", tmp_path / "photos/d.png")
    names = list(images_of(review_run(run)))
    assert names in (["a.png", "c.png"], ["a.png", "d.png"]) and "b.png" in caplog.text


def test_only_images_that_were_trained_on_are_shown(tmp_path, in_order):
    run = make_run(tmp_path, {f"{i}.png": ["cat"] for i in range(4)}, settings={"DATASETS.TRAIN_IMAGES": 2})
    assert list(images_of(review_run(run))) == ["0.png", "1.png"]


def test_a_large_photo_is_shrunk_and_loses_its_metadata(tmp_path, in_order):
    (tmp_path / "photos").mkdir()
    (exif := Image.Exif())[0x013B] = "the photographer"
    Image.new("RGB", (5120, 1000)).save(tmp_path / "photos/large.jpg", exif=exif)
    images = images_of(review_run(make_run(tmp_path, {"large.jpg": ["cat"], "small.png": ["cat"]})))
    assert [picture_of(image).size for image in images.values()] == [(2560, 500), (400, 300)]
    assert images["large.jpg"]["width"] == 5120 and not picture_of(images["large.jpg"]).getexif()


def test_earlier_boxes_are_kept_and_those_of_a_changed_photo_need_a_second_look(run, caplog):
    digest = images_of(review_run(run))["a.png"]["digest"]
    drawn = [BoxedImage("a.png", digest, [[1, 2, 30, 40]], ["dog"]), BoxedImage("b.png", "other", [], [])]
    store_drawn_boxes(run, drawn)
    images = images_of(review_run(run, images=1))
    assert {name: image["done"] for name, image in images.items()} == {
        "c.png": False,
        "a.png": True,
        "b.png": False,
    }
    assert boxes_of(images["a.png"]) == [[1, 1, 2, 30, 40]] and "b.png: changed" in caplog.text


def test_a_round_that_would_lose_earlier_boxes_is_refused(run):
    store_drawn_boxes(run, [BoxedImage("gone.png", "", [[1, 2, 30, 40]], ["dog"])])
    with pytest.raises(InputError, match=r"no longer has gone\.png"):
        review_run(run)


@pytest.mark.skipif(os.name == "nt", reason="runs the command in sh")
def test_the_next_command_is_quoted_for_the_shell_and_names_no_home(tmp_path, in_order, monkeypatch):
    home = tmp_path / "alice"
    monkeypatch.setenv("HOME", str(home))
    for name in ("XDG_CONFIG_HOME", "XDG_DOWNLOAD_DIR"):
        monkeypatch.delenv(name, raising=False)
    root = home / "it's $HOME & more"
    photos = {str(root / "photos/a.png"): ["cat"]}
    run = make_run(root, photos, name="my run-round2", val=[str(root / "val.json")])
    (root / "my run-round3").mkdir()
    page = review_run(run)
    assert "alice" not in page.read_text("utf-8")
    command = "saved.json".join(page_data(page)["command"])
    words = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {command}"], text=True).splitlines()
    assert words == [
        *("cpe", "fit", f"{root}/photos/tags.csv::separator=|::levels=none", "--val", f"{root}/val.json"),
        *("--config", f"{run}/config.yaml", "--output", f"{root}/my run-round4"),
        *("--boxes", f"{home}/Downloads/saved.json"),
    ]


@pytest.mark.parametrize(("test_side", "reset"), [(378, True), (616, False), (840, False)])
def test_the_next_run_chooses_its_own_test_side(tmp_path, in_order, test_side, reset):
    settings = {"TEST.AUTO_SIDE": True, "INPUT.SIDES_TRAIN": [616], "INPUT.SIDES_TEST": [test_side]}
    page = review_run(make_run(tmp_path, {"a.png": ["cat"]}, settings=settings))
    assert ("--set INPUT.SIDES_TEST 616 " in page_data(page)["command"][0]) == reset


def test_a_run_of_the_first_release_is_reviewed(tmp_path, in_order):
    with tarfile.open(ROOT / "tests/stored/fit_run_1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    for path in (tmp_path / "run/config.yaml", tmp_path / "run/eval/tags/dataset.json"):
        path.write_text(path.read_text().replace("/data/", f"{tmp_path.as_posix()}/"))  # it was fitted there
    images = images_of(page := review_run(tmp_path / "run"))
    assert len(images) == 8 and images["1.jpg"]["tags"] == [0, 1] and images["1.jpg"]["boxes"]
    # Its model saw the 12-bit photo by the high byte, but a person has to see what is in it.
    assert picture_of(images["7.png"]).convert("L").getextrema()[1] > 128
    # Its head cannot learn from boxes, so the default recipe takes over, on the same backbone.
    assert shlex.split("saved.json".join(page_data(page)["command"]))[3:9] == [
        *("--set", "MODEL.BACKBONE.TIMM_NAME", "test_vit", "MODEL.BACKBONE.WEIGHTS", "", "--output")
    ]
