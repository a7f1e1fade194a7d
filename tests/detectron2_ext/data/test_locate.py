"""DATASET strings, and finding the images that a file names."""

import unicodedata

import pytest

from detectron2_ext.data.images import usable_images
from detectron2_ext.data.load import find_dataset, load_dataset
from detectron2_ext.data.spec import Spec
from detectron2_ext.utils.errors import InputError
from tests.dataset_files import images, offered, put, refusal, tags


def sheet(path, *names):
    return put(path, "image,tags\n" + "".join(f"{name},c{i}\n" for i, name in enumerate(names)))


def paths(spec, root):
    return [record.path.removeprefix(f"{root}/") for record in load_dataset(spec).records]


@pytest.mark.parametrize(
    ("written", "on_disk"),
    [
        (["day\\a.jpg", "night\\a.jpg"], ["day/a.jpg", "night/a.jpg"]),
        (
            ["C:\\Users\\me\\set\\day\\a.jpg", "C:\\Users\\me\\set\\night\\a.jpg"],
            ["day/a.jpg", "night/a.jpg"],
        ),
        (["D:\\x\\a.jpg", "D:\\x\\b.jpg"], ["images/a.jpg", "images/b.jpg"]),
        (["/gone/1/a.jpg", "/gone/2/b.jpg"], ["a.jpg", "b.jpg"]),
        (["DAY/img_1.jpg", "day/IMG_2"], ["Day/IMG_1.JPG", "Day/img_2.png"]),
        (["é/Möwe.jpg"], [unicodedata.normalize("NFD", "é/Möwe.jpg")]),
        (["a.jpg", "A.jpg"], ["a.jpg", "A.jpg"]),
        (["a.jpg", "b"], ["images_001/images/a.jpg", "images_002/images/b.png"]),
        (["http://host/x/a%20b.jpg", "/data/local-files/?d=x/c.jpg"], ["images/a b.jpg", "images/c.jpg"]),
        (["/data/upload/3/0a1b2c3d-a.jpg"], ["originals/a.jpg"]),
    ],
)
def test_names_as_other_computers_write_them(tmp_path, written, on_disk):
    images(tmp_path / "set", *on_disk)
    assert paths(sheet(tmp_path / "set/tags.csv", *written), tmp_path / "set") == on_disk


def test_absolute_names_that_exist_are_used_as_they_are(tmp_path):
    images(tmp_path, "far/a.jpg", "set/a.jpg")
    assert paths(sheet(tmp_path / "set/tags.csv", tmp_path / "far/a.jpg"), tmp_path) == ["far/a.jpg"]


def test_a_missing_image_is_never_replaced_by_another_cameras(tmp_path):
    images(tmp_path, "A/1.jpg", "B/1.jpg", "B/2.jpg")
    for root in ("", "E:/cards/"):
        spec = sheet(
            tmp_path / "t.csv", *(root + name for name in ("A/1.jpg", "A/2.jpg", "B/1.jpg", "Total"))
        )
        _, errors = usable_images(load_dataset(spec).records)
        assert [error.path.rpartition("/")[2] for error in errors if error.reason == "missing"] == [
            "2.jpg",
            "Total",
        ]


@pytest.mark.parametrize(("file", "folder"), [("tags_latest", "images"), ("tags_test", "test")])
def test_only_a_whole_word_names_a_split(tmp_path, file, folder):
    images(tmp_path, "images/a.jpg", "test/a.jpg")
    assert paths(sheet(tmp_path / f"{file}.csv", "a.jpg"), tmp_path) == [f"{folder}/a.jpg"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("File,RelativePath,Species\n1.jpg,,fox\n1.jpg,A,deer", {"1.jpg": ["fox"], "A/1.jpg": ["deer"]}),
        ("File,Ort,Species\n2.jpg,A,fox\n2.jpg,B,deer", {"A/2.jpg": ["fox"], "B/2.jpg": ["deer"]}),
        ("File,Site,Species\n1.jpg,A,fox\n1.jpg,B,deer", {"A/1.jpg": ["fox"], "B/1.jpg": ["deer"]}),
        (
            "File,Cam,Site,Species\n3.jpg,x,A,fox\n3.jpg,x,B,deer",
            {"A/x/3.jpg": ["fox"], "B/x/3.jpg": ["deer"]},
        ),
        ("File,Folder,Species\n2.jpg,E:\\A,fox\n2.jpg,E:\\B,deer", {"A/2.jpg": ["fox"], "B/2.jpg": ["deer"]}),
        ("File,label\n2.jpg,A\n2.jpg,B", {"A/2.jpg": ["A"], "B/2.jpg": ["B"]}),
    ],
)
def test_a_folder_column_tells_repeated_names_apart(tmp_path, text, expected):
    images(tmp_path, "1.jpg", *(f"{site}/{name}.jpg" for site in "AB" for name in ("1", "2", "x/3")))
    assert tags(put(tmp_path / "t.csv", text)) == expected


def test_repeated_names_with_nothing_to_tell_them_apart_are_refused(tmp_path):
    images(tmp_path, "cam A/1.jpg", "cam B/1.jpg")
    spec = put(tmp_path / "t.csv", "File,Site,Species\n1.jpg,north,fox\n1.jpg,south,deer\n")
    assert "::folder=" in refusal(spec)
    put(tmp_path / "t.csv", "File,Species\n1.jpg,fox\n")
    assert [paths(choice, tmp_path) for choice in offered(spec)] == [["cam A/1.jpg"], ["cam B/1.jpg"]]


def test_a_folder_column_that_leads_nowhere_does_not_merge_rows(tmp_path):
    images(tmp_path, "1.jpg")
    spec = put(tmp_path / "t.csv", "File,Folder,Species\n1.jpg,A,fox\n1.jpg,B,deer\n")
    assert tags(offered(spec)[-1]) == {"1.jpg": ["deer", "fox"]}


def test_rows_of_videos_are_left_out(tmp_path):
    dataset = load_dataset(sheet(tmp_path / "t.csv", "a.jpg", "b.MP4"))
    assert [record.name for record in dataset.records] == ["a.jpg"] and dataset.left_out == ("b.MP4",)
    assert dataset.classes == ("c0",)


def test_a_spec_keeps_drive_letters_and_colons():
    spec = Spec.parse("C:\\x\\t.csv::D:\\photos::separator=:::tags=XMP:Subject")
    assert spec == Spec("C:\\x\\t.csv", "D:\\photos", {"separator": ":", "tags": "XMP:Subject"})
    assert Spec.parse(str(spec)) == spec


def test_options_survive_a_change_of_directory(tmp_path, monkeypatch):
    images(tmp_path, "day=1/a.jpg")
    put(tmp_path / "t.csv", "File,A,B\na.jpg,cat;ghost,dog\n")
    monkeypatch.chdir(tmp_path)
    frozen = find_dataset("t.csv::tags=A::day=1::no-tag=ghost")
    monkeypatch.chdir("/")
    assert frozen == f"{tmp_path}/t.csv::{tmp_path}/day=1::tags=A::no-tag=ghost"
    assert tags(frozen) == {"a.jpg": ["cat"]} and find_dataset(frozen) == frozen


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("tag=A", "tag= is not an option"),
        ("tags=A", "no column 'A'. It has 'image', 'tags'"),
        ("tags=", "with a value"),
        ("sheet=1", "sheet= would have no effect"),
        ("encoding=klingon", "not the name of an encoding"),
        ("nowhere", "no such folder"),
    ],
)
def test_bad_options(tmp_path, option, cause):
    with pytest.raises(InputError, match=cause):
        load_dataset(f"{sheet(tmp_path / 't.csv', 'a.jpg')}::{option}")
