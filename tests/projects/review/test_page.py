"""The page in a real browser, judged by the file that Save gives."""

import hashlib
import json
import shlex

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from cpe_wsod import review_run
from cpe_wsod.cli import main
from cpe_wsod.review import images
from detectron2_ext.data.drawn_boxes import BoxedImage, load_drawn_boxes, store_drawn_boxes
from tests.projects.review.made_runs import make_run, page_data
from tests.projects.review.user import User, boxes_in
from tests.tiny_fit import TINY_FIT

CAT = ("cat", 100, 100, 200, 200)  # the run's box in a.png


def test_the_mouse_draws_moves_resizes_relabels_and_deletes(user, run):
    user.open(review_run(run))
    user.click(150, 150)
    user.drag(150, 150, 170, 140)  # moves it to 120 90 220 190
    user.drag(220, 190, 260, 230)  # a corner
    user.drag(120, 160, 100, 20)  # an edge
    user.drag(410, 305, 300, 250)  # a new box, backwards from beyond the border
    user.tab.click("#classes >> text=dog")
    user.drag(10, 10, 40, 40)
    user.tab.click("#boxes .current [title=Delete]")
    user.tab.dblclick("#finish")
    assert user.saved_boxes() == {"a.png": [("cat", 100, 90, 260, 230), ("dog", 300, 250, 400, 300)]}


def test_the_keyboard_alone_does_the_same(user, run):
    user.open(review_run(run))
    user.press("j", "Delete", "b", "2", "d")
    ((_, x1, y1, x2, y2),) = user.saved_boxes()["a.png"]
    assert (x1 + x2, y1 + y2) == (400, 300)
    user.press(*["ArrowLeft"] * 5, *["Shift+ArrowDown"] * 10)
    step = 2 * 400 / user.picture()["width"]
    ((name, *box),) = user.saved_boxes()["a.png"]
    assert name == "dog" and box == pytest.approx([x1 - 5 * step, y1, x2 - 5 * step, y2 + 10 * step], abs=1)


def test_undo_and_redo_cross_images(user, run):
    user.open(review_run(run))
    user.drag(10, 10, 60, 60)
    user.press("Enter", "x", "d", *["Control+z"] * 4)
    assert (user.text("#file-name"), user.text("#box-count")) == ("a.png", "1 box")
    assert user.text("#progress-text") == "0 of 4 done"
    user.press("Control+Shift+z", "Control+y", "n", "d")
    boxes = user.saved_boxes()
    assert boxes["a.png"] == [CAT, ("cat", 10, 10, 60, 60)] and len(boxes["b.png"]) == 3


def test_zoom_keeps_the_point_under_the_mouse_and_panning_draws_nothing(user, run):
    user.open(review_run(run))
    whole, point = user.picture(), user.on_screen(250, 150)
    user.tab.mouse.move(*point)
    for _ in range(3):
        user.tab.mouse.wheel(0, -200)
    user.tab.evaluate("new Promise(requestAnimationFrame)")
    assert user.picture()["width"] > 1.4 * whole["width"]
    assert user.on_screen(250, 150) == pytest.approx(point, abs=2)
    user.drag(250, 150, 240, 150, button="right")
    user.drag(250, 150, 250, 140, holding="Space")
    assert user.on_screen(260, 160) == pytest.approx(point, abs=2)
    user.drag(240, 140, 260, 170)
    user.press("0", "d")
    assert user.picture() == whole
    assert user.saved_boxes() == {"a.png": [CAT, ("cat", 240, 140, 260, 170)]}


def test_one_finger_draws_and_two_zoom(user, run):
    user.open(review_run(run))
    session = user.tab.context.new_cdp_session(user.tab)

    def swipe(start, end):
        for kind, points in (("touchStart", start), ("touchMove", end), ("touchEnd", [])):
            touches = [{"x": x, "y": y, "id": finger} for finger, (x, y) in enumerate(points)]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touches})

    width = user.picture()["width"]
    swipe([user.on_screen(20, 20)], [user.on_screen(80, 70)])
    swipe([(400, 300), (500, 300)], [(350, 300), (550, 300)])
    assert user.picture()["width"] == pytest.approx(2 * width, abs=1)
    user.press("d")
    assert user.saved_boxes() == {"a.png": [CAT, ("cat", 20, 20, 80, 70)]}


def test_each_of_a_stack_of_boxes_can_be_reached_and_drawn_over(user, tmp_path, in_order):
    stack = [("cat", 0.9 - i / 100, [100 - 9 * i, 100 - 9 * i, 120 + 9 * i, 120 + 9 * i]) for i in range(3)]
    user.open(review_run(make_run(tmp_path, {"a.png": ["cat"]}, {"a.png": stack})))
    user.click(110, 110)
    user.click(110, 110)
    user.press("Delete")  # the middle one
    user.drag(110, 110, 150, 150)
    user.drag(130, 130, 170, 170, holding="Shift")
    user.press("d")
    assert [box[1] for box in user.saved_boxes()["a.png"]] == [100, 82, 110, 130]


def test_a_box_round_a_mark_lands_on_it_whatever_the_exif_orientation(user, tmp_path, in_order, monkeypatch):
    monkeypatch.setattr(images, "LARGEST_SIDE", 700)  # so that the page's picture is a shrunk one
    monkeypatch.setattr(images, "SMALLEST_SIDE", 700)
    upright = np.full((600, 900, 3), 90, np.uint8)
    upright[100:220, 610:800] = (255, 0, 0)
    stored = {
        3: np.rot90(upright, 2),
        5: upright.swapaxes(0, 1),
        6: np.rot90(upright),
        8: np.rot90(upright, -1),
    }
    (tmp_path / "photos").mkdir()
    for orientation, pixels in stored.items():
        (exif := Image.Exif())[0x0112] = orientation
        Image.fromarray(pixels).save(tmp_path / f"photos/{orientation}.jpg", exif=exif, quality=95)
    user.open(review_run(make_run(tmp_path, {f"{orientation}.jpg": ["mark"] for orientation in stored})))
    for _ in stored:
        user.drag_on_screen(*user.red_mark())
        user.press("Enter")
    coco = COCO(user.save())
    assert [(image["width"], image["height"]) for image in coco.imgs.values()] == [(900, 600)] * 4
    np.testing.assert_allclose(
        [box["bbox"] for box in coco.anns.values()], [[610, 100, 190, 120]] * 4, atol=3
    )


def test_the_saved_file_is_coco_with_the_finished_images_only(user, run, tmp_path):
    user.open(review_run(run))
    user.press("Control+s")
    assert "Mark an image done first" in user.text("#toast")
    user.press("Enter", "x", "n", "x", "Enter")  # a as it is, b edited but not done, and c emptied
    assert "Image 3 has no box for \u2068dog" in user.text("#toast")
    coco = COCO(first := user.save())
    digest = hashlib.sha256((tmp_path / "photos/a.png").read_bytes()).hexdigest()[:32]
    assert coco.imgs[1] == {"id": 1, "file_name": "a.png", "width": 400, "height": 300, "digest": digest}
    assert [image["file_name"] for image in coco.imgs.values()] == ["a.png", "c.png"]
    assert list(coco.anns.values()) == [
        {"id": 1, "image_id": 1, "category_id": 1, "bbox": [100, 100, 100, 100], "area": 10000, "iscrowd": 0}
    ]
    assert [category["name"] for category in coco.cats.values()] == ["cat", "dog"]
    assert "not marked done: image 2." in user.text("#saved-notes")
    assert "no box in image 3." in user.text("#saved-notes")

    user.press("p", "b")
    second = user.save()
    assert second != first and user.text("#command").endswith(second.name)


def test_hostile_names_stay_text(user, tmp_path, in_order):
    names = ["</script><img src=x>", "<!--<script>", "__proto__", 'it\'s "so" \\ $&', "قطة", "🦝", "{{ 7 }}"]
    files = ["<b>&amp;\"'.png", "__proto__/constructor.png", "<</script>.png", "שלום 🦝.png"]
    run = make_run(tmp_path, dict.fromkeys(files, names), name="<i>'run\" 🦝")
    user.open(review_run(run))
    assert user.text("h1") == run.name and user.texts("#classes .name") == sorted(names)
    for number in range(len(names)):
        user.press("b", str(number + 1))
    user.press(*["Enter"] * len(files))
    user.tab.reload()
    boxes = user.saved_boxes()
    assert sorted(boxes) == sorted(files)
    assert [box[0] for rows in boxes.values() for box in rows] == sorted(names)
    assert str(run / "config.yaml") in shlex.split(user.text("#command"))


def test_among_200_classes_the_tags_come_first_and_the_rest_are_searched(user, tmp_path, in_order):
    others = [f"kind {i}" for i in range(197)] + ["red émeu", "Émeu"]
    user.open(review_run(make_run(tmp_path, {"a.png": ["zebra"], "b.png": others})))
    assert user.texts("#classes .name")[0] == "zebra"
    user.press("b", "c")
    user.tab.keyboard.type("emeu")
    assert user.texts("#classes .name") == ["Émeu", "red émeu"]
    user.press("Enter", "b", "1", "d")
    assert [box[0] for box in user.saved_boxes()["a.png"]] == ["Émeu", "zebra"]


def test_work_outlives_a_reload_and_a_new_page_and_stays_with_its_run(user, run, tmp_path):
    user.open(review_run(run, images=2))
    user.press("Enter", "x")
    user.drag(10, 10, 60, 60)
    user.tab.reload()
    assert (user.text("#file-name"), user.text("#box-count")) == ("b.png", "1 box")
    user.press("d")
    expected = {"a.png": [CAT], "b.png": [("cat", 10, 10, 60, 60)]}
    for count in (4, 1):
        user.open(review_run(run, images=count))
        assert user.saved_boxes() == expected
    other = make_run(tmp_path, {f"{name}.png": ["cat", "dog"] for name in "abcd"}, name="other")
    user.open(review_run(other))
    assert user.text("#progress-text") == "0 of 4 done"


def test_two_tabs_share_their_work(user, run):
    second = User(user.tab.context.new_page(), user.downloads)
    for each in (user, second):
        each.open(review_run(run))
    second.press("n", "n", "d")
    user.tab.locator("text=1 of 4 done").wait_for()
    user.press("d")
    assert list(user.saved_boxes()) == ["a.png", "c.png"]


def test_without_storage_the_page_says_so_and_still_saves(user, run):
    user.open(review_run(run))
    assert user.tab.is_hidden("#no-storage")
    user.tab.add_init_script("Object.defineProperty(window, 'localStorage', {get() { throw new Error(); }})")
    user.tab.reload()
    assert user.tab.is_visible("#no-storage")
    user.press("d")
    assert user.saved_boxes() == {"a.png": [CAT]}


def test_the_policy_lets_the_page_load_nothing_else(browser, run, tmp_path):
    load = """url => new Promise(done => {
        addEventListener("securitypolicyviolation", event => done(event.effectiveDirective));
        Object.assign(new Image(), {onload: () => done("loaded"), src: url});
    })"""
    with browser.new_page() as tab:
        tab.goto(review_run(run).as_uri())
        assert tab.evaluate(load, (tmp_path / "photos/a.png").as_uri()) == "img-src"


def test_earlier_images_are_saved_again_with_or_without_their_pictures(user, run, monkeypatch):
    monkeypatch.setattr(images, "EARLIER_PICTURES", 1)
    first_two = page_data(review_run(run))["images"][:2]
    store_drawn_boxes(run, [BoxedImage(x["name"], x["digest"], [[1, 2, 30, 40]], ["dog"]) for x in first_two])
    user.open(review_run(run, images=1))
    assert user.text("#progress-text") == "0 of 1 done, and 2 from before"
    user.press("d", "n", "j", "1")
    assert user.saved_boxes() == {
        "c.png": [("dog", 50, 50, 150, 150)],
        "a.png": [("cat", 1, 2, 30, 40)],
        "b.png": [("dog", 1, 2, 30, 40)],
    }


def test_two_rounds_from_a_fit_through_the_shown_command(user, toy, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DOWNLOAD_DIR", str(user.downloads))
    run = tmp_path / "run"
    main(["fit", str(toy["train"]), "--val", str(toy["val"]), "--output", str(run), "--set", *TINY_FIT])
    user.open(review_run(run, images=2))
    user.press("x", "b", "Enter", "x", "Enter")
    first_round = boxes_in(user.save())
    main(shlex.split(user.text("#command"))[1:])

    run = tmp_path / "run-round2"
    drawn = {image.name: len(image.boxes) for image in load_drawn_boxes(run)}
    assert drawn == {name: len(boxes) for name, boxes in first_round.items()}
    assert sorted(drawn.values()) == [0, 1]
    assert json.loads((run / "eval/val/scores.json").read_text())
    user.open(review_run(run, images=1))
    user.press("Enter")
    second_round = user.saved_boxes()
    assert len(second_round) == 3 and all(second_round[name] == first_round[name] for name in first_round)
    assert "run-round3" in user.text("#command")
