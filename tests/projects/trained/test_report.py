import csv
import json
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
import yaml

from cpe_wsod.report import write_page
from detectron2_ext.data.load import load_dataset
from detectron2_ext.evaluation.analysis import analyse
from detectron2_ext.evaluation.detections import Detections, Results
from detectron2_ext.evaluation.evaluate import evaluate


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for key, value in attrs if key in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def fake_run(folder, score=None, dataset="/gone/val.txt", **config):
    (folder / "eval/val").mkdir(parents=True)
    (folder / "config.yaml").write_text(yaml.safe_dump({"SEED": 0, "OUTPUT_DIR": str(folder)} | config))
    if score is not None:
        about = {"dataset": str(dataset), "first": 0, "trained_on": False}
        files = {"dataset": about, "scores": {"mAP": score, "CorLoc": 2 * score}, "analysis": {"part": 5.0}}
        for name, content in files.items():
            (folder / f"eval/val/{name}.json").write_text(json.dumps(content))
    return folder


def table(cpe, *runs):
    return list(csv.DictReader(cpe("report", *runs, "--format", "csv").out.splitlines()))


def test_seeds_are_grouped_and_rows_named_by_their_differences(cpe, tmp_path):
    with_cpe = {"PLUGINS": ["CPE"], "CPE": {"T": 4}}
    runs = [
        fake_run(tmp_path / "a", 30, WSOD={"PLUGINS": []}, LOG_PERIOD=1),
        fake_run(tmp_path / "b", 40, WSOD=with_cpe),
        fake_run(tmp_path / "c", 34, WSOD={"PLUGINS": []}, LOG_PERIOD=2, SEED=1),
        fake_run(tmp_path / "unfinished", WSOD=with_cpe, SEED=1),
    ]
    lines = cpe("report", *runs, runs[0]).out.splitlines()
    assert [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[:1] + lines[2:]] == [
        ["Run", "Seeds", "mAP (val)", "CorLoc (val)", "Part (val)"],
        ["PLUGINS=none", "2", "32.0 ± 2.8", "64.0 ± 5.7", "5.0 ± 0.0"],
        ["PLUGINS=CPE", "2", "40.0 (n=1)", "80.0 (n=1)", "5.0 (n=1)"],
    ]
    assert r"PLUGINS=none & 2 & 32.0 $\pm$ 2.8 &" in cpe("report", *runs, "--format", "latex").out
    assert [table(cpe, *runs)[0][f"mAP (val){end}"] for end in ("", " sd", " n")] == ["32.00", "2.83", "2"]
    assert all((run / "report.html").exists() for run in runs)


def test_ablations_name_only_their_own_change(cpe, tmp_path):
    base = {"T": 4, "ALPHA": 0.5}
    changes = ({}, {"T": 2}, {"ALPHA": 0.1})
    runs = [fake_run(tmp_path / str(i), 1, WSOD={"CPE": base | x}) for i, x in enumerate(changes)]
    assert [row["Run"] for row in table(cpe, *runs)] == ["base", "T=2", "ALPHA=0.1"]


def test_one_seed_twice_other_plug_in_code_and_other_data_are_not_pooled(cpe, tmp_path):
    twice = table(cpe, fake_run(tmp_path / "a", 1), fake_run(tmp_path / "b", 2, dataset="/other/val.txt"))
    assert [(row["Run"], row["mAP (gone/val.txt, all images)"]) for row in twice] == [
        ("a", "1.00"),
        ("b", ""),
    ]
    runs = [fake_run(tmp_path / str(seed), 1, SEED=seed, IMPORTS=["mine.py"]) for seed in range(3)]
    for run, source in zip(runs, ("x = 1", "x = 1", "x = 2"), strict=True):
        (run / "mine.py").write_text(source)
    assert [row["Seeds"] for row in table(cpe, *runs)] == ["2", "1"]


def test_names_stay_text_in_every_format(cpe, tmp_path):
    run = fake_run(tmp_path / r"=1+1 <b>|%_\x", 1)
    assert table(cpe, run)[0]["Run"] == r"'=1+1 <b>|%_\x"
    assert r"| =1+1 \<b\>\|%\_\\x |" in cpe("report", run).out
    latex = r"=1+1 \textless{}b\textgreater{}\textbar{}\%\_\textbackslash{}x & 1 &"
    assert latex in cpe("report", run, "--format", "latex").out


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
    before = Page(write_page(run))
    assert all(link.startswith(("#", "data:image/jpeg;base64,")) for link in before.links)
    assert "script" not in before.tags and "img" in before.tags and before.tags.count("svg") > 6
    assert all(text in before.text for text in ("What went wrong", "redcap", "total loss", "CorLoc"))
    for about in run.glob("eval/*/dataset.json"):
        about.write_text(json.dumps(json.loads(about.read_text()) | {"dataset": "/gone/train.txt"}))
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
    found = [Detections(boxes, np.full(121, score), labels) for score in (0.6, 0.9)]
    run = fake_run(tmp_path / "run", 0, dataset.source)
    evaluate(dataset, Results(dataset.classes, dataset.category_ids, found), run / "eval/val")
    assert table(cpe, run)[0]["Tag mAP (val)"] == "50.00"
    page = Page(run / "report.html")
    assert "script" not in page.tags and (page.tags.count("svg"), page.tags.count("img")) == (100, 3)
    assert all(text in page.text for text in (names[0], names[-1], "<i>.jpg", "21 rarest", "tags: none"))


def test_the_share_of_parts_counts_best_boxes(toy):
    dataset = load_dataset(str(toy["train"]))
    found = [Detections(t.boxes.copy(), np.ones(len(t.boxes)), t.classes) for t in dataset.truth]
    box = next(each for each in found if len(each)).boxes[0]
    box[2:] = (box[:2] + box[2:]) / 2
    analysis = analyse(dataset, Results(dataset.classes, dataset.category_ids, found))
    assert analysis["part"] == pytest.approx(100 / sum(map(len, found))) and analysis["tag_mAP"] == 100


@pytest.mark.parametrize("file", ["config.yaml", "eval/val/scores.json", "eval/val/dataset.json"])
def test_a_damaged_file_is_named(file, cpe, tmp_path):
    run = fake_run(tmp_path / "run", 1)
    (run / file).write_text("{[")
    with pytest.raises(SystemExit, match=file):
        cpe("report", run)
