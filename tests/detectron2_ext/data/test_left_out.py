import pytest
from PIL import Image

from cpe_wsod.cli import main
from detectron2_ext.data.checks import check_left_out, check_tags
from detectron2_ext.data.load import load_dataset
from detectron2_ext.utils.errors import InputError


def folder(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40, 30)).save(root / name, "JPEG")
    return str(root)


def test_unread_pictures_and_lost_classes_are_named_and_sidecars_are_not(tmp_path):
    unread = ("cat/b.CR2", "cat/c.mov", "fox/a.JXL", "fox/b.dng")
    quiet = ("cat/a.xmp", "cat/a.AAE", "notes.txt", "cat/Thumbs.db", "cat/._b.heic")
    dataset = load_dataset(folder(tmp_path, "cat/a.jpg", "dog/a.jpg", *unread, *quiet))
    assert dataset.left_out == unread and dataset.classes == ("cat", "dog")
    files, lost = check_left_out(dataset)
    assert all(name in files for name in unread)
    assert "class folders are lost" in lost and lost.endswith(": fox.")
    assert check_tags(dataset)[:2] == [files, lost]
    assert not check_left_out(load_dataset(str(tmp_path / "dog")))


def test_a_folder_with_nothing_left_says_why(tmp_path):
    with pytest.raises(InputError, match=r"no images that can be read.*1 camera RAW, 1 video.*cat/a\.nef"):
        load_dataset(folder(tmp_path, "cat/a.nef", "dog/a.mp4"))


def test_commands_name_them(tmp_path, capsys):
    spec = folder(tmp_path / "card", "a.jpg", "b.nef")
    with pytest.raises(SystemExit, match="no image has a tag"):
        main(["check", spec])
    assert "b.nef" in capsys.readouterr().out
    main(["proposals", spec, "--output", str(tmp_path / "a.store")])
    assert "b.nef" in capsys.readouterr().err
