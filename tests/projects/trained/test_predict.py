import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import yaml
from PIL import ExifTags, Image

from cpe_core.geometry import strips
from cpe_wsod import Detector
from cpe_wsod.explain import best_part, explain, find_explainer
from detectron2_ext.data.images import read_image
from detectron2_ext.data.load import load_dataset
from detectron2_ext.evaluation.detections import Detections
from detectron2_ext.evaluation.results_file import load_results
from detectron2_ext.evaluation.thresholds import fit_thresholds
from detectron2_ext.utils.errors import InputError
from tests.runs import train


def rows(folder):
    return json.loads((folder / "detections.json").read_text())


def change_config(run, change):
    config = yaml.safe_load((run / "config.yaml").read_text())
    change(config)
    (run / "config.yaml").write_text(yaml.safe_dump(config))


def test_the_api_gives_the_evaluations_boxes_for_every_kind_of_image(run, toy, photos):
    wanted = load_results(run / "eval/val/detections.json", load_dataset(str(toy["val"]))).detections[0]
    state = torch.get_rng_state()
    detector = Detector(run)
    assert torch.equal(state, torch.get_rng_state())
    for image in (photos[0], str(photos[0]), Image.open(photos[0]), read_image(photos[0])):
        found = detector(image)
        np.testing.assert_allclose(found.boxes, wanted.boxes, atol=1e-4)
        np.testing.assert_allclose(found.scores, wanted.scores, atol=1e-6)
        assert found.names == [name for _, _, name in found] == [detector.classes[c] for c in wanted.classes]
    assert len(found.confident(found.scores[2])) == (found.scores >= found.scores[2]).sum()
    assert all(score >= detector.thresholds[name] for _, score, name in found.confident())
    assert (np.array(found.draw()) != found.image).any()
    assert (np.array(found.confident(1.0).draw()) == found.image).all()


def test_own_proposals_and_bad_arguments(trained, photos, tmp_path):
    detector = Detector(trained)
    assert detector(photos[0], [[10, 20, 500, 60]]).boxes.tolist() == [[10, 20, 160, 60]] * 3
    assert detector(photos[0], np.zeros((0, 4))).confident().draw().size == (160, 120)
    with pytest.raises(InputError, match="proposal 0 has no area"):
        detector(photos[0], [[50, 20, 10, 60]])
    with pytest.raises(InputError, match="uint8 RGB"):
        detector(np.zeros((8, 8, 3)))
    with pytest.raises(InputError, match="not a run folder"):
        Detector(tmp_path)


def test_the_api_loads_neither_torch_early_nor_the_trainer(trained, photos):
    script = (
        "import sys, cpe_wsod, cpe_wsod.commands.predict, cpe_wsod.commands.export\n"
        "assert 'torch' not in sys.modules\n"
        "import cpe_wsod.predict, cpe_wsod.export\n"
        "print(len(cpe_wsod.Detector(sys.argv[1])(sys.argv[2], [[0, 0, 50, 50]])))\n"
        "assert 'detectron2.engine' not in sys.modules"
    )
    assert subprocess.check_output([sys.executable, "-c", script, trained, photos[0]], text=True) == "3\n"


def test_thresholds_come_from_the_training_set_and_outlive_it(cpe, run, toy, photos, tmp_path):
    dataset = load_dataset(str(toy["train"]), boxes=False)
    wanted = fit_thresholds([(dataset, load_results(run / "eval/train/detections.json", dataset))])
    train(
        [],
        "DATASETS.TRAIN",
        tmp_path / "gone.csv",
        "DATASETS.TEST",
        toy["val"],
        config=run / "config.yaml",
        eval_only=True,
    )
    assert Detector(run).thresholds == pytest.approx(wanted)
    shutil.rmtree(run / "eval")
    assert "no thresholds" in cpe("predict", run, photos[0], "--output", tmp_path / "out").err


def test_a_dataset_gives_the_evaluations_file_whatever_the_threshold(cpe, trained, toy, tmp_path):
    printed = cpe("predict", trained, toy["val"], "--output", tmp_path, "--threshold", 1)
    assert rows(tmp_path) == rows(trained / "eval/val")
    assert "Boxes drawn: 0," in printed.out and len(list(tmp_path.glob("pictures/*.jpg"))) == 5


def test_loose_images_keep_their_frames_and_get_a_picture_each(cpe, trained, photos, tmp_path):
    (tmp_path / "in/deep").mkdir(parents=True)
    upright, exif = Image.open(photos[0]), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright.save(tmp_path / "in/a.png")
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "in/deep/a.png", exif=exif)
    upright.resize((1600, 1200)).save(tmp_path / "in/a.JPG")
    cpe("predict", trained, tmp_path / "in", tmp_path / "in/a.png", "--output", tmp_path / "out")
    boxes = {}
    for row in rows(tmp_path / "out"):
        boxes.setdefault(row["file_name"], []).append(row["bbox"])
    assert boxes["a.png"] == boxes["deep/a.png"] and np.max(boxes["a.JPG"]) > 160
    sizes = sorted(Image.open(path).size for path in (tmp_path / "out/pictures").rglob("*.jpg"))
    assert sizes == [(160, 120), (160, 120), (1600, 1200)]


def test_only_its_own_pictures_are_replaced_and_they_are_no_inputs(cpe, trained, photos, tmp_path):
    shutil.copy(photos[0], tmp_path / "a.jpg")
    for _ in range(2):
        cpe("predict", trained, tmp_path, "--output", tmp_path)
    assert {row["file_name"] for row in rows(tmp_path)} == {"a.jpg"}
    shutil.copy(photos[1], tmp_path / "pictures/a.jpg")
    with pytest.raises(SystemExit, match=r"a\.jpg would be overwritten"):
        cpe("predict", trained, tmp_path / "a.jpg", "--output", tmp_path)
    assert (tmp_path / "pictures/a.jpg").read_bytes() == photos[1].read_bytes()


def test_a_run_on_imported_proposals_says_so_and_takes_them(cpe, run, toy, tmp_path, caplog):
    change_config(run, lambda config: config["DATASETS"].update(PROPOSAL_FILES_TRAIN=["/gone/mcg"]))
    store = tmp_path / "val.store"
    cpe("proposals", toy["val"], "--output", store)
    cpe("predict", run, toy["val"], "--output", tmp_path / "out", "--proposals", store)
    assert "/gone/mcg" not in caplog.text
    cpe("predict", run, toy["val"], "--output", tmp_path / "out")
    assert caplog.text.count("/gone/mcg") == 1


def test_the_best_part_is_inside_and_clearly_smaller():
    whole = torch.tensor([0.0, 0, 100, 100])
    boxes = torch.tensor([[0.0, 0, 95, 95], [80, 0, 130, 50], [0, 0, 5, 5], [0, 0, 50, 50], [9, 9, 50, 50]])
    assert best_part(whole, boxes, torch.tensor([0.9, 0.8, 0.7, 0.5, 0.6])) == 4
    assert best_part(whole, boxes[:3], torch.ones(3)) is None


def test_a_box_that_is_no_proposal_is_explained_in_original_pixels(trained, photos):
    detector = Detector(trained)
    explainer = find_explainer(detector.model, trained)
    explainer.explain = lambda bag: bag.boxes.T[:, :, None] * torch.tensor([0.0, 1, 0])
    sample, _ = detector.load(photos[0], np.float32([[0, 0, 160, 120], [50, 40, 80, 70]]))
    found = Detections(np.float32([[40, 30, 120, 90]]), np.float32([0.9]), np.array([1]))
    ((whole, part),) = explain(detector.model, explainer, sample, found)
    assert part.box.tolist() == [50, 40, 80, 70] and whole.name == part.name == detector.classes[1]
    for each in (whole, part):
        np.testing.assert_allclose(each.contrast, each.box * 128 / 160, rtol=1e-5)
        np.testing.assert_allclose(
            each.strips, strips(torch.tensor(each.box)[None], (120, 160))[:, 0], atol=1e-3
        )


def test_explain_draws_with_one_direction_and_refuses_a_run_without_cpe(cpe, options, photos, tmp_path):
    short = ("SOLVER.MAX_ITER", 1, "DATASETS.TEST", "")
    folder, _ = train(options, *short, "WSOD.CPE.DIRECTIONS", "L2R")
    cpe("predict", folder, photos[0], "--output", tmp_path / "one", "--explain")
    assert Image.open(tmp_path / "one/explained" / photos[0].name).width > 720
    contrast = Detector(folder).contrast(photos[0], [[20, 20, 90, 80]])
    assert contrast.shape == (1, 4, 3) and np.isnan(contrast).all((0, 2)).tolist() == [
        True,
        False,
        True,
        True,
    ]
    with pytest.raises(InputError, match="no class maps"):
        Detector(folder).class_maps(photos[0])
    train(options, *short, "WSOD.PLUGINS", "", overwrite=True)
    with pytest.raises(SystemExit, match="no contrast to explain"):
        cpe("predict", folder, photos[0], "--output", tmp_path / "none", "--explain")
    assert not (tmp_path / "none").exists()


def test_on_the_cpu_it_touches_neither_cuda_nor_the_callers_random_state(trained, photos, monkeypatch):
    def old_driver(*_, **__):
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    for name in ("_lazy_init", "get_rng_state", "manual_seed_all"):
        monkeypatch.setattr(torch.cuda, name, old_driver)
    state = torch.get_rng_state()
    assert len(Detector(trained, device="cpu")(photos[0]))
    assert torch.equal(state, torch.get_rng_state())


def test_plug_in_files_need_trust_and_the_device_is_checked(cpe, run, photos, tmp_path):
    command = ("predict", run, photos[0], "--output", tmp_path / "out")
    with pytest.raises(SystemExit, match="cuda:N"):
        cpe(*command, "--device", "gpu")
    (run / "theirs.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    change_config(run, lambda config: config.update(IMPORTS=["theirs.py"]))
    with pytest.raises(SystemExit, match=r"theirs\.py.*--trust-code"):
        cpe(*command)
    assert not (tmp_path / "ran").exists()
    cpe(*command, "--trust-code", "--device", "cpu")
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize("stretch", [True, False])
def test_a_run_reads_deep_images_as_it_was_trained_to(cpe, run, photos, tmp_path, stretch):
    change_config(run, lambda config: config["INPUT"].update(STRETCH_16_BIT=stretch))
    grey = np.array(Image.open(photos[0]).convert("L"))
    grey[:9, :9], grey[-9:, -9:] = 0, 255
    Image.fromarray(grey * np.uint16(16)).save(tmp_path / "deep.png")
    detector = Detector(run)
    wanted = detector(Image.fromarray(grey if stretch else grey // 16))
    assert np.array_equal(detector(tmp_path / "deep.png").scores, wanted.scores)
    cpe("predict", run, tmp_path / "deep.png", "--output", tmp_path / "out")
    assert [row["score"] for row in rows(tmp_path / "out")] == wanted.scores.tolist()
