import re

import torch

from cpe_wsod import fit
from cpe_wsod.cli import main
from detectron2_ext.builders.pretrained import shrink_once
from detectron2_ext.caches import CACHES
from tests.runs import ROOT, train
from tests.tiny_fit import TINY_FIT_OPTIONS

HEX = "0123456789abcdef" * 2
USERS_FILES = (
    *("notes.txt", "images/cat.jpg", f"images/{HEX}.json", f"images/more/{HEX}.json"),
    *("weights/best.safetensors", f"weights/{HEX[:20]}.safetensors", "maps/city/a.safetensors"),
    *("proposals/mine.store", "proposals/search-1/mine.store", "plugins/mine.py"),
)


def files(folder):
    return {path for path in folder.rglob("*") if path.is_file()}


def test_all_that_we_wrote_is_shown_and_cleared_and_nothing_else(probed, toy, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CPE_CACHE", str(root := tmp_path / "cache"))
    monkeypatch.setattr("detectron2_ext.data.images._stamp", lambda path: "old")  # new files are not cached
    for name in USERS_FILES:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text('{"shapes": [], "imageWidth": 5}')
    theirs = files(root)
    train(probed, "MODEL.BACKBONE.FREEZE_AT", 5, "MODEL.ROI_BOX_HEAD.RANK", 4, "DATASETS.TEST", "")
    fit(toy["train"], tmp_path / "fit", options=TINY_FIT_OPTIONS)
    shrink_once({"fcs.0.weight": torch.eye(4), "fcs.0.bias": torch.zeros(4)}, 2, 2)
    (root / f"weights/.{HEX}.partial").write_text("cut short")
    ours = {name: files(root / name) - theirs for name in CACHES}
    assert all(ours.values())

    capsys.readouterr()
    main(["cache"])
    size = sum(path.stat().st_size for path in ours["weights"])
    assert re.search(rf"weights +{size} bytes +{re.escape(str(root / 'weights'))}", capsys.readouterr().out)

    before = files(root)
    main(["cache", "--clear", "maps"])
    assert files(root) == before - ours["maps"]
    assert [path.name for path in (root / "maps").iterdir()] == ["city"]
    main(["cache", "--clear"])
    assert files(root) == theirs


def test_showing_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("CPE_CACHE", str(tmp_path / "cache"))
    main(["cache"])
    assert not list(tmp_path.iterdir())


def test_every_cache_in_the_source_is_listed():
    sources = (p for home in ("detectron2_ext", "projects", "slurm") for p in (ROOT / home).rglob("*.py"))
    assert {name for p in sources for name in re.findall(r'cache_dir\(f?"(\w+)', p.read_text())} == set(
        CACHES
    )
