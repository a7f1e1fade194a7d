"""Where a folder's labels come from."""

import json

import pytest
from PIL import Image

from detectron2_ext.data.load import load_dataset
from detectron2_ext.data.our_output import MARK
from tests.dataset_files import images, offered, put, refusal, tags, xml

PETS = {"cat/a.jpg": ["cat"], "cat/b.jpg": ["cat"], "cat/c.jpg": ["cat"], "dog/d.jpg": ["dog"]}


@pytest.fixture
def pets(tmp_path):
    images(tmp_path, *PETS)
    return tmp_path


def notes(spec):
    return " ".join(load_dataset(str(spec)).notes)


@pytest.mark.parametrize(
    "splits",
    [("train", "val"), ("Training", "Testing"), ("seg_train", "seg_test"), ("fold A", "fold B"), ("all",)],
)
def test_splits_above_class_folders_are_refused_and_can_still_be_detected_in(tmp_path, splits):
    images(tmp_path, *(f"{split}/{name}" for split in splits for name in PETS))
    assert list(tags(tmp_path).values()) == [None] * 4 * len(splits)
    choices = offered(tmp_path)
    assert choices[0] == str(tmp_path / splits[0]) and tags(choices[0]) == PETS
    assert list(tags(choices[len(splits)]).values()) == [*PETS.values()] * len(splits)


@pytest.mark.parametrize(
    "names",
    [
        ("cat/images/a.jpg", "dog/images/a.jpg"),
        ("cat/train/a.jpg", "cat/val/a.jpg", "dog/train/a.jpg"),
        ("cat/2023/a.jpg", "cat/2024/a.jpg", "dog/2023/a.jpg"),
        ("cat/manx/a.jpg", "cat/rex/a.jpg", "dog/pug/a.jpg"),
        ("train/a.jpg", "bus/a.jpg"),
        ("freight train/a.jpg", "steam train/a.jpg"),
    ],
)
def test_class_folders_may_have_subfolders_and_any_name(tmp_path, names):
    images(tmp_path, *names)
    assert tags(tmp_path) == {name: [name.partition("/")[0]] for name in names}


def test_folders_that_are_no_class(pets):
    images(pets, "Empty/e.jpg", "no_label/f.jpg", "unlabeled/g.jpg")
    assert tags(pets) == PETS | {"Empty/e.jpg": [], "no_label/f.jpg": [], "unlabeled/g.jpg": None}
    assert tags(f"{pets}::keep=empty")["Empty/e.jpg"] == ["Empty"]


def test_a_loose_image_is_named(pets):
    images(pets, "cover.jpg")
    assert "cover.jpg" in refusal(pets) and tags(offered(pets)[0]) == PETS | {"cover.jpg": None}


def test_a_stray_xml_does_not_turn_the_other_images_into_background(pets):
    put(pets / "cat/a.xml", xml("cat"))
    assert tags(pets) == PETS and "cat/a.xml" in notes(pets)
    for name in ("dog", "kitten"):
        put(pets / "cat/a.xml", xml(name))
        by_xml, by_folders = map(tags, offered(pets))
        assert by_folders == PETS and list(by_xml.values()) == [[name], [], [], []]
    put(pets / "cat/a.xml", "<NonRealTimeMeta/>")
    assert tags(pets) == PETS


def test_xml_in_folders_that_are_no_classes(tmp_path):
    images(tmp_path, "north/a.jpg", "north/b.jpg", "south/c.jpg")
    put(tmp_path / "north/a.xml", xml("none"))
    assert tags(tmp_path) == {"north/a.jpg": ["none"], "north/b.jpg": [], "south/c.jpg": []}


def test_the_only_label_file_is_read_and_other_images_stay(tmp_path):
    images(tmp_path, "images/a.jpg", "images/b.jpg")
    put(tmp_path / "labels.csv", "image,tags\na.jpg,cat\ngone.jpg,cat\n")
    put(tmp_path / "sizes.csv", "image,width,height\na.jpg,4,3\n")
    assert tags(tmp_path) == {"images/a.jpg": ["cat"], "images/b.jpg": None}
    assert "sizes.csv" in notes(tmp_path) and "not in the folder" in notes(tmp_path)
    put(tmp_path / "old.csv", "image,tags\na.jpg,dog\n")
    assert offered(tmp_path) == [str(tmp_path / "labels.csv"), str(tmp_path / "old.csv")]


@pytest.mark.parametrize("text", ["a.jpg,cat\n", "image,tags\na.jpg,cat,dog\n", "image,A,B\na.jpg,cat,dog\n"])
def test_a_faulty_label_file_stops_training_and_not_detection(tmp_path, text):
    images(tmp_path, "a.jpg")
    put(tmp_path / "labels.csv", text)
    assert tags(tmp_path) == {"a.jpg": None} and "labels.csv" in refusal(tmp_path)


def test_a_label_file_beside_class_folders(pets):
    put(pets / "list.txt", "cat/a.jpg 0\n")
    put(pets / "labels.csv", "image,label\ncat/a.jpg,1\ndog/d.jpg,2\n")
    assert tags(pets) == PETS and "labels.csv" in notes(pets)
    put(pets / "labels.csv", "image,label\ncat/a.jpg,asleep\ncat/b.jpg,awake\n")
    assert offered(pets) == [str(pets / "labels.csv"), f"{pets}::labels=folders"]


def test_metadata_in_shards_is_merged_and_in_splits_is_not(tmp_path):
    for root, folders in (("shards", ("x", "y")), ("splits", ("test", "train"))):
        for folder, tag in zip(folders, ("cat", "dog"), strict=True):
            images(tmp_path / root / folder, "a.jpg", "b.jpg")
            rows = ({"file_name": "a.jpg", "label": tag}, {"file_name": "b.jpg", "label": None})
            put(tmp_path / root / folder / "metadata.jsonl", "\n".join(map(json.dumps, rows)))
    assert list(tags(tmp_path / "shards").values()) == [["cat"], [], ["dog"], []]
    assert str(tmp_path / "splits/train/metadata.jsonl") in offered(tmp_path / "splits")


def test_a_picture_in_two_class_folders_has_both_tags(pets):
    for name, content in zip(PETS, (b"same", b"sane", b"twin", b"same"), strict=True):
        put(pets / name, content)
    put(pets / "cat/e.jpg", b"twin")
    assert tags(pets) == PETS | {
        "cat/a.jpg": ["cat", "dog"],
        "dog/d.jpg": ["cat", "dog"],
        "cat/e.jpg": ["cat"],
    }
    assert load_dataset(str(pets)).copies == {str(pets / "dog/d.jpg")}


def test_our_output_is_never_read(pets):
    put(pets / "run/config.yaml", "MODEL: {}\nRUN_FORMAT: 1\n")
    images(
        pets,
        "run/eval/t/dataset.json",
        "boxes/images/a.jpg",
        "boxes/sources.json",
        "boxes/data.yaml",
        "new/crops/a.jpg",
    )
    put(pets / "old/pictures/cat/a.jpg", b"\xff\xd8" + MARK)
    put(pets / "old/skipped.csv", "file,reason\ncat/a.jpg,missing\ncat/b.jpg,damaged\n")
    put(pets / "new/counts.csv", "file,fox\ncat/a.jpg,1\ncat/b.jpg,0\n")
    manifest = {"files": {"counts.csv": ""}, "pictures": ["crops/a.jpg"]}
    put(pets / "new/.cpe-predict/manifest.json", json.dumps(manifest))
    assert tags(pets) == PETS and "boxes, new, old, run" in notes(pets)
    assert tags(put(pets / "t.csv", "image,tags\na.jpg,cat\n")) == {"a.jpg": ["cat"]}
    assert load_dataset(str(pets / "t.csv")).records[0].path == str(pets / "cat/a.jpg")
    images(pets, "pictures/p.jpg")
    assert "pictures/p.jpg" in tags(f"{pets}::labels=none")


def xmp(**lists):
    spaces = (
        'xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:dc="http://purl.org/dc/elements/1.1/" '
        'xmlns:lr="http://ns.adobe.com/lightroom/1.0/" xmlns:digiKam="http://www.digikam.org/ns/1.0/"'
    )
    body = ""
    for key, items in lists.items():
        tag = key.replace("_", ":")
        body += f"<{tag}><rdf:Bag>{''.join(f'<rdf:li>{item}</rdf:li>' for item in items)}</rdf:Bag></{tag}>"
    return f"<rdf:RDF {spaces}><rdf:Description>{body}</rdf:Description></rdf:RDF>".encode()


def photo(path, **options):
    path.parent.mkdir(exist_ok=True)
    Image.new("RGB", (8, 8), (len(str(path)), ord(path.stem[0]), 0)).save(path, **options)


def test_keywords_in_photos_and_sidecars(tmp_path):
    photo(tmp_path / "a.jpg", xmp=xmp(dc_subject=["cat", "Möwe"]))
    photo(
        tmp_path / "b.jpg", xmp=xmp(dc_subject=["Pets", "dog"], lr_hierarchicalSubject=["Pets", "Pets|dog"])
    )
    photo(tmp_path / "c.jpg", xmp=xmp(dc_subject=["old"]))
    put(tmp_path / "c.jpg.xmp", xmp(digiKam_TagsList=["Pets/cat"]))
    exif = Image.Exif()
    exif[0x9C9E] = "cat;dog\0".encode("utf-16-le")
    photo(tmp_path / "d.jpg", exif=exif)
    photo(tmp_path / "e.jpg")
    assert list(tags(tmp_path).values()) == [["Möwe", "cat"], ["dog"], ["cat"], ["cat", "dog"], []]


@pytest.mark.parametrize(
    ("folders", "expected"),
    [(("cat", "dog"), "folders"), (("2023", "2024-05"), "keywords"), (("Oslo", "Rome"), None)],
)
def test_keywords_against_folders(tmp_path, folders, expected):
    for folder, tag in zip(folders, ("cat", "dog"), strict=True):
        photo(tmp_path / folder / f"{tag}.jpg", xmp=xmp(dc_subject=[tag, "cute"]))
    if expected:
        assert tags(tmp_path) == tags(f"{tmp_path}::labels={expected}")
    else:
        assert offered(tmp_path) == [f"{tmp_path}::labels=keywords", f"{tmp_path}::labels=folders"]


def test_photos_in_a_folder_that_also_holds_a_run_are_still_found(tmp_path):
    for name in ("pets/cat/1.jpg", "pets/dog/2.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), "red" if "cat" in name else "blue").save(tmp_path / name)
    put(tmp_path / "pets/dog/config.yaml", "MODEL: {}\nRUN_FORMAT: 2\n")
    put(tmp_path / "pets/dog/eval/pets/galleries.json", '{"best": [{"file": "2.jpg"}]}')
    assert load_dataset(str(tmp_path / "pets")).classes == ("cat", "dog")
    put(tmp_path / "pets/sheet.csv", "image,tags\n2.jpg,dog\n")
    (record,) = load_dataset(str(tmp_path / "pets/sheet.csv")).records
    assert record.path == str(tmp_path / "pets/dog/2.jpg")
