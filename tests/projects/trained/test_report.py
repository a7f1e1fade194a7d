"""The page of one run."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import yaml

from cpe_wsod.report import write_page
from cpe_wsod.report.paths import short_paths
from detectron2_ext.data.drawn_boxes import BoxedImage, store_drawn_boxes
from detectron2_ext.data.load import load_dataset
from detectron2_ext.evaluation.analysis import analyse
from detectron2_ext.evaluation.detections import Detections, Results
from detectron2_ext.evaluation.evaluate import evaluate
from tests.projects.trained.fake_runs import Page, change, fake_run, table, tagged_run, visible


def test_a_report_imports_no_torch_and_runs_no_plug_in(run):
    (run / "mine.py").write_text("raise SystemExit('it ran')")
    config = yaml.safe_load((run / "config.yaml").read_text())
    (run / "config.yaml").write_text(yaml.safe_dump(config | {"IMPORTS": ["mine.py"]}))
    script = "import sys; from cpe_wsod.cli import main; main(); assert 'torch' not in sys.modules"
    printed = subprocess.check_output([sys.executable, "-c", script, "report", run], text=True)
    score = json.loads((run / "eval/val/scores.json").read_text())["mAP"]
    assert printed.splitlines()[2].split("|")[3].strip() == f"{score:.1f}"


def test_the_page_stands_alone_and_outlives_its_datasets(run):
    with open(run / "metrics.json", "a") as log:
        log.write('{"iteration": 9, "total_l')
    for about in run.glob("eval/*/dataset.json"):
        change(about, warnings=["Too few images."])
    before = Page(write_page(run))
    assert all(link.startswith(("#", "data:image/jpeg;base64,")) for link in before.links)
    assert "script" not in before.tags and "img" in before.tags and before.tags.count("svg") > 6
    assert all(text in before.text for text in ("What went wrong", "redcap", "total loss", "CorLoc"))
    for about in run.glob("eval/*/dataset.json"):
        change(about, dataset="/gone/train.txt")
    assert Page(write_page(run)).text == before.text
    for path in [*run.glob("eval/*/galleries.json"), *run.glob("eval/*/analysis.json")]:
        path.unlink()
    bare = Page(write_page(run))
    assert "There are no pictures" in bare.text and "redcap" in bare.text


def test_with_tags_alone_it_shows_their_agreement_and_many_odd_classes(cpe, photos, tmp_path):
    names = ["<script>alert(1)</script>", *(f"kind {i:03}" for i in range(120))]
    shutil.copy(photos[0], tmp_path / "<i>.jpg")
    shutil.copy(photos[1], tmp_path / "b.jpg")
    (tmp_path / "tags.csv").write_text(f"image,tags\n<i>.jpg,{'|'.join(names)}\nb.jpg,\n")
    dataset = load_dataset(str(tmp_path / "tags.csv"))
    boxes, labels = np.tile([10.0, 10, 90, 90], (121, 1)), np.arange(121)
    detections = [Detections(boxes, np.full(121, score), labels) for score in (0.6, 0.9)]
    run = fake_run(tmp_path / "run", 0, dataset.source)
    evaluate(dataset, Results(dataset.classes, dataset.category_ids, detections), run / "eval/val")
    assert table(cpe, run)[0]["Tag mAP (val)"] == "50.00"
    page = Page(run / "report.html")
    assert "script" not in page.tags and (page.tags.count("svg"), page.tags.count("img")) == (100, 3)
    assert all(text in page.text for text in (names[0], names[-1], "<i>.jpg", "21 rarest", "tags: none"))


def test_the_fraction_of_object_parts_counts_best_boxes(toy):
    dataset = load_dataset(str(toy["train"]))
    detections = [Detections(t.boxes.copy(), np.ones(len(t.boxes)), t.classes) for t in dataset.truth]
    box = next(each for each in detections if len(each)).boxes[0]
    box[2:] = (box[:2] + box[2:]) / 2
    analysis = analyse(dataset, Results(dataset.classes, dataset.category_ids, detections))
    assert analysis["part"] == pytest.approx(100 / sum(map(len, detections)))


def test_a_class_in_every_image_has_no_tag_ap_and_stays_out_of_the_mean(cpe, photos, tmp_path):
    run = tagged_run(tmp_path, photos, ["cat|dog", "cat"], [[0.9, 0.2], [0.8, 0.7]])
    stored = json.loads((run / "eval/val/analysis.json").read_text())
    assert (stored["tags"]["cat"]["AP"], stored["tags"]["dog"]["AP"], stored["tag_mAP"]) == (None, 50, 50)
    assert table(cpe, run)[0]["Tag mAP (val)"] == "50.00"
    page = Page(run / "report.html")
    assert "no tag AP for cat:" in page.text and "100.0" not in page.text and page.tags.count("svg") == 1


@pytest.mark.parametrize("dataset_gone", [False, True])
def test_an_old_run_of_one_class_shows_its_warnings_and_no_figure(cpe, photos, tmp_path, dataset_gone):
    run = tagged_run(tmp_path, photos, ["kangaroo"] * 2, [[0.9], [0.8]])
    tags = {"kangaroo": {"images": 2, "AP": 100.0, "curve": [[0.5, 1.0], [1.0, 1.0]]}}
    change(run / "eval/val/analysis.json", tag_mAP=100.0, tags=tags)
    if dataset_gone:
        (tmp_path / "tags.csv").unlink()
    assert cpe("report", run).out.splitlines()[2].split("|")[3].strip() == "n/a"
    text = Page(run / "report.html").text.partition("@media")[2]
    assert "100.0" not in text and "Tag mAP" not in text and "no tag AP for kangaroo" in text
    assert ("Every image is tagged kangaroo" in text) != dataset_gone


def test_stored_warnings_lead_the_page_as_text_and_excluded_images_stay_out(photos, tmp_path, monkeypatch):
    run = tagged_run(tmp_path, photos, ["cat", "", "cat"], [[0.9], [0.5], []])
    (run / "eval/val/analysis.json").unlink()
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    warning = "<script>alert(1)</script> is odd."
    change(run / "eval/val/dataset.json", dataset="~/tags.csv", warnings=[warning], excluded=["2.jpg"])
    page = Page(write_page(run))
    assert page.text.index(warning) < page.text.index("100.0 Tag mAP") and "script" not in page.tags
    assert "2 images" in page.text and "figures: 2.jpg" in page.text and "Fewer than" not in page.text


def test_the_page_names_no_folder_of_its_maker(tmp_path):
    datasets = {"TRAIN": ["/home/ann lee/a.csv::/mnt/ann/photos/"], "CLASSES": ["/m/01g317", "AC/DC"]}
    model = {"WEIGHTS": r"C:\Users\ann\w.pth", "BACKBONE": {"NAME": "~/ann/net"}}
    run = fake_run(tmp_path / "run", 1, "/home/ann/val.txt", DATASETS=datasets, MODEL=model)
    change(run / "eval/val/dataset.json", warnings=["/home/ann/x.jpg is odd."], excluded=["../../ann/y.jpg"])
    html = write_page(run).read_text(encoding="utf-8")
    assert "ann" not in html and tmp_path.name not in html
    shown = ("…/a.csv::…/photos", "…/w.pth", "…/val.txt", "…/x.jpg is odd", "…/y.jpg", "/m/01g317", "AC/DC")
    assert [text for text in shown if text not in html] == []
    picture = {"file": "/home/ann/z.jpg", "name": "<b>", "score": 1, "kind": '"><i>', "jpeg": '"><script>'}
    (run / "eval/val/galleries.json").write_text(json.dumps({"<script>": [picture]}))
    page = Page(write_page(run))
    assert "…/z.jpg" in page.text and "script" not in page.tags
    assert "ann" not in (run / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("text", "short"),
    [
        ("/home/Ann Lee/my photos/a.jpg and /srv/b.jpg differ.", "…/a.jpg and …/b.jpg differ."),
        (r"See C:\Users\O'Neil, Ann\a.jpg, \\nas\ann\b.jpg", "See …/a.jpg, …/b.jpg"),
        ("In '/home/ann/x' or (~/ann/y): ../../ann/z.png", "In '…/x' or (…/y): …/z.png"),
        ("/home/ann/a.txt::/home/ann/voc: cats/1.jpg", "…/a.txt::…/voc: cats/1.jpg"),
        ("/data/a.jpg and dogs/b.jpg, file:///home/ann/c", "…/a.jpg and dogs/b.jpg, …/c"),
        ("Tagged n/a, cat / dog, /m/01g317. See https://example.org/a/b", None),
    ],
)
def test_paths_in_sentences(text, short):
    assert short_paths(text, {"/m/01g317"}) == (short or text)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("report.html", "<title>Mine</title>"),
        ("eval/val/galleries.json", '{"a": 1}'),
        ("eval/val/tag_errors.json", '{"a": 1}'),
        ("config.yaml", "a: 1"),
    ],
)
def test_someone_elses_file_stops_the_command_before_any_page_is_written(cpe, tmp_path, file, text):
    first, second = fake_run(tmp_path / "a", 1), fake_run(tmp_path / "b", 2)
    (second / file).write_text(text)
    with pytest.raises(SystemExit, match=file):
        cpe("report", first, second)
    with pytest.raises(ValueError, match=file):
        write_page(second)
    assert (second / file).read_text() == text and not (first / "report.html").exists()


def test_faulty_boxes_that_were_not_scored_do_not_cost_the_pictures(photos, tmp_path):
    run = tagged_run(tmp_path, photos, ["cat"], [[0.9]])
    coco = {
        "images": [{"id": "0", "file_name": "0.jpg"}],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [{"image_id": "0", "category_id": 1, "bbox": [9, 9, -5, 5]}],
    }
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    change(run / "eval/val/dataset.json", dataset=str(tmp_path / "coco.json"))
    assert "img" in Page(write_page(run)).tags


def test_a_second_report_reads_no_detections(run, monkeypatch):
    first = write_page(run).read_bytes()
    monkeypatch.setattr("cpe_wsod.report.runs.load_results", lambda *_: pytest.fail("they were read"))
    assert write_page(run).read_bytes() == first


@pytest.mark.parametrize("file", ["config.yaml", "eval/val/scores.json", "eval/val/dataset.json"])
def test_a_damaged_file_is_named(file, cpe, tmp_path):
    run = fake_run(tmp_path / "run", 1)
    (run / file).write_text("{[")
    with pytest.raises(SystemExit, match=file):
        cpe("report", run)


@pytest.mark.parametrize(
    ("about", "label"),
    [
        ({"overlap": 0}, "not trained on"),
        ({"overlap": 1}, "partly trained on"),
        ({"overlap": 2, "trained_on": True}, "partly trained on"),
        ({"overlap": 3, "trained_on": True}, "trained on"),
        ({"trained_on": True}, "trained on"),  # release 0.1.0 stored no overlap
    ],
)
def test_the_page_says_how_much_of_a_dataset_was_trained_on(about, label, tmp_path):
    run = fake_run(tmp_path, 1)
    change(run / "eval/val/dataset.json", **about)
    change(run / "eval/val/analysis.json", images=3)
    assert f"<small>{label}, 3 images" in write_page(run).read_text(encoding="utf-8")


@pytest.mark.parametrize(("epochs", "text"), [(0, "12 of 1000 iterations"), (4, " 12 iterations")])
def test_the_limit_on_iterations_is_shown_only_where_it_is_the_length(epochs, text, tmp_path):
    run = fake_run(tmp_path, SOLVER={"MAX_ITER": 1000, "EPOCHS": epochs})
    (run / "metrics.json").write_text('{"iteration": 11, "total_loss": 1}\n')
    assert text in Page(write_page(run)).text


@pytest.mark.parametrize("no_boxes", [None, np.zeros((0, 4))])
def test_a_model_without_proposals_has_no_error_blamed_on_them(no_boxes, toy, tmp_path):
    dataset = load_dataset(str(toy["val"]))
    object_parts = [np.hstack([t.boxes[:, :2], t.boxes[:, :2] + 9]) for t in dataset.truth]
    detections = [
        Detections(boxes, np.ones(len(boxes)), truth.classes)
        for boxes, truth in zip(object_parts, dataset.truth, strict=True)
    ]
    results, run = (
        Results(dataset.classes, dataset.category_ids, detections),
        fake_run(tmp_path, 0, toy["val"]),
    )
    evaluate(dataset, results, run / "eval/val")
    proposals = None if no_boxes is None else [no_boxes] * len(detections)
    (run / "eval/val/analysis.json").write_text(json.dumps(analyse(dataset, results, proposals)))
    page = Page(write_page(run))
    assert "part of the object" in page.text and "no good proposal" not in page.text and "img" in page.tags


def test_drawn_boxes_are_declared_and_never_pooled_with_tags_alone(cpe, tmp_path):
    runs = [fake_run(tmp_path / str(seed), 10 * seed, SEED=seed) for seed in range(4)]
    for run, x in zip(runs[1:], (1, 1, 2), strict=True):
        store_drawn_boxes(run, [BoxedImage("a.jpg", "0", [[x, 1, 5, 5], [2, 2, 9, 9]], ["cat", "cat"])])
    rows = [(row["Run"], row["Seeds"]) for row in table(cpe, *runs)]
    assert rows == [("0", "1"), ("1 + 1 boxed image", "2"), ("3 + 1 boxed image", "1")]
    change(runs[1] / "eval/val/dataset.json", trained_on=True)
    text = visible(runs[1])
    assert "2 drawn boxes in 1 image" in text and "included in the pictures and scores" in text
    assert "tags alone" not in text and "tags alone" in visible(runs[0])
