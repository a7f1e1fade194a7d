"""Which columns of a table are the tags, and how their cells are split."""

import json
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from detectron2_ext.data.load import load_dataset
from detectron2_ext.data.tags import space_separated
from tests.dataset_files import images, offered, put, refusal, tags

PETS = {"a.jpg": ["cat", "dog"], "b.jpg": ["cat"], "c.jpg": []}


@pytest.fixture
def table(tmp_path):
    """Writes a table with a / between its rows, beside three images."""
    images(tmp_path / "my photos", *PETS)
    return lambda text, name="tags.csv": put(tmp_path / "my photos" / name, text.replace(" / ", "\n"))


@pytest.mark.parametrize(
    "text",
    [
        "File,Site,Species,Count / a.jpg,n,cat,1 / a.jpg,N.,dog,2 / b.jpg,s,cat,1 / c.jpg,s,Empty,0",
        "File,animal,empty,Species / a.jpg,true,false,cat;dog / b.jpg,true,false,cat / c.jpg,false,true,",
        "File,Species,Count / a.jpg,cat;dog,0 / b.jpg,cat,0 / c.jpg,,0",
        "File,Species 1,Count 1,Species 2,Count 2 / a.jpg,cat,1,dog,1 / b.jpg,cat,2,NA,0 / c.jpg,none,0,NA,0",
        "Image Index,Finding Labels,Follow-up # / a.jpg,cat|dog,0 / b.jpg,cat,1 / c.jpg,No Finding,0",
        "image,label,label_2 / a.jpg,cat,dog / b.jpg,cat, / c.jpg,-,-",
        "image,cat,dog,total,temp,notes / a.jpg,2,3,5,0,x / b.jpg,1,,1,12, / c.jpg,0,0,0,1,dark",
        "image,cat,dog,Unlabeled,reviewed / a.jpg,✓,X,,1 / b.jpg,✔️,,,1 / c.jpg,,,1,0",
        "image,cat,dog,tags / a.jpg,1,1, / b.jpg,1,0, / c.jpg,0,0,",
        "Bild;cat;dog / a.jpg;WAHR;WAHR / b.jpg;WAHR;FALSCH / c.jpg;FALSCH;FALSCH",
        "image,Kamera,cat,dog,weight / a.jpg,K1,1,1,30 / b.jpg,K2,1,0,41 / c.jpg,K1,0,0,7",
        "ImageID,LabelName,Confidence / a,cat,1 / a,dog,1 / b,cat,1 / b,dog,0 / c,cat,0",
        "image,class,label / a,cat,1 / a,dog,1 / b,cat,1 / b,dog,0 / c,cat,0 / c,dog,0",
        "image,class,status / a,cat,present / a,dog,present / b,cat,present / c,dog,absent",
        "image,class_name,label / a,cat,0 / a,dog,1 / b,cat,0 / c,,",
        "file,species,n / a,cat,1 / a,dog,4 / b,cat,2 / b,dog,0 / c,cat,0 / c,dog,0",
        'SourceFile,XMP:Subject,Keywords / a.jpg,"cat, dog",dog / b.jpg,,cat / c.jpg,,',
        'SourceFile,Subject,HierarchicalSubject / a.jpg,"Pets, cat, dog","Pets|cat, Pets|dog" / '
        'b.jpg,"Pets, cat",Pets|cat / c.jpg,,',
        'SourceFile,TagsList / a.jpg,"Species/cat, Species/dog, Sex/f" / b.jpg,Species/cat / c.jpg,Sex/f',
        'image,tags / a.jpg,"Pets|cat, Pets|dog" / b.jpg,Pets|cat / c.jpg,',
        "image,keywords / a.jpg,Pets > cat; Pets > dog / b.jpg,Pets > cat / c.jpg,",
        'id,image,choice / 1,a.jpg,"{""choices"":[""cat"",""dog""]}" / 2,b.jpg,cat / 3,c.jpg,',
        'image,label / a.jpg,"[{""taxonomy"":[[""Pets"",""cat""],[""Pets"",""dog""]]}]" / '
        'b.jpg,"[{""x"":1,""rectanglelabels"":[""cat""]}]" / c.jpg,[]',
        """image,tags / a.jpg,"('cat', 'dog')" / b.jpg,{cat} / c.jpg,"{'cat': 0}\"""",
        "image,Tier,notes / a.jpg,cat|dog,dark / b.jpg,cat, / c.jpg,leer,wind",
        "sep=; / image;mask;tags / a.jpg;a_m.png;cat,dog / b.jpg;b_m.png;cat / c.jpg;c_m.png;",
    ],
)
def test_what_people_write(table, text):
    assert tags(table(text)) == PETS
    assert load_dataset(table(text)).classes == ("cat", "dog")


@pytest.mark.parametrize(
    ("text", "option"),
    [
        ("file,Common name,Species / a,cat|dog,F|C / b,cat,F / c,,", "tags=Common name"),
        ("file,class,species / a,Mammalia,cat|dog / b,Mammalia,cat / c,,", "tags=species"),
        ("file,primary_label,other_labels / a,cat,dog / b,cat, / c,,", "tags=primary_label,other_labels"),
        ("file,Label,Keywords / a,Red,cat;dog / b,Red,cat / c,,", "tags=Keywords"),
        ("file,label,second_label / a,cat,dog / b,cat, / c,,", "tags=label,second_label"),
        ("file,cat,dog,breed / a,1,1,pug / b,1,0,manx / c,0,0,", "tags=cat,dog"),
        ("file,Seen,Night,Flash / a,cat;dog,1,1 / b,cat,0,0 / c,,1,0", "tags=Seen"),
        ("file,Tier,Nacht / a,cat|dog,1 / b,cat,0 / c,,1", "tags=Tier"),
        ("file,Tier,Ort / a,cat|dog,Wald / b,cat,Feld / c,,Wald", "tags=Tier"),
        ("file,cat,dog,zoom / a,1,1,1 / b,1,0,2 / c,0,0,1", "tags=cat,dog"),
        ("file,tags / a,cat dog / b,cat / c, / a,dog", "separator=space"),
        ("file,species,count / a,cat|dog,1 / b,cat,1 / c,dog,0", "present=count"),
        ("left,right,tags / a.jpg,x.jpg,cat|dog / b.jpg,y.jpg,cat / c.jpg,z.jpg,", "image=left"),
    ],
)
def test_two_readings_are_refused_with_the_dataset_that_settles_it(table, text, option):
    spec = table(text)
    choices = offered(spec)
    assert f"{spec}::{option}" in choices and tags(f"{spec}::{option}") == PETS
    assert len({repr(tags(choice)) for choice in choices}) > 1


def test_the_notes_say_how_it_was_read(table):
    notes = " ".join(load_dataset(table("File,Site,Species / a.jpg,n,cat / b.jpg,s,blank")).notes)
    for part in (
        "column is 'File'",
        "under 'Species'",
        "Ignored columns: 'Site'",
        "no tag: 'blank'",
        "my photos",
    ):
        assert part in notes


def test_names_that_mean_no_tag_can_be_added_and_kept(table):
    spec = table("image,tags / a.jpg,empty / b.jpg,Ghost|full / c.jpg,None")
    assert tags(spec) == {"a.jpg": [], "b.jpg": ["Ghost", "full"], "c.jpg": []}
    assert tags(f"{spec}::no-tag=ghost::keep=empty") == {"a.jpg": ["empty"], "b.jpg": ["full"], "c.jpg": []}


def test_separators_and_levels_can_be_given(table):
    spec = table("image,tags / a.jpg,x.cat+x.dog / b.jpg,cat / c.jpg,")
    assert tags(f"{spec}::separator=+::levels=.") == PETS
    assert tags(table("image,tags / a.jpg,cat:dog / b.jpg,cat / c.jpg,") + "::separator=:::keep=x") == PETS
    assert tags(table('image,tags / a.jpg,"crane, bird"') + "::separator=none") == {"a.jpg": ["crane, bird"]}


def test_lists_that_all_start_alike_may_be_a_hierarchy(table):
    rows = " / ".join(f"{i}.jpg,Pets|{('cat', 'dog')[i % 2]}" for i in range(10))
    classes = [load_dataset(choice).classes for choice in offered(table(f"image,tags / {rows}"))]
    assert classes == [("cat", "dog"), ("Pets", "cat", "dog")]


def test_numbers_are_classes_under_a_heading_that_says_so_and_a_count_is_no_class(table):
    assert load_dataset(table("image,class_id,width / a,0,9 / b,1,9 / c,2,9")).classes == ("0", "1", "2")
    assert load_dataset(table("image,crack,comment / a,1,deep / b,0,")).classes == ("crack",)
    spec = table("image,Site,Count / a,n,1 / b,s,0")
    assert "::tags=Count" in refusal(spec) and tags(f"{spec}::tags=count") == {
        "a.jpg": ["Count"],
        "b.jpg": [],
    }


@pytest.mark.parametrize(
    ("names", "is_list"),
    [
        (["red fox", "grey fox", "red deer", "roe deer", "fox"], False),
        (["hot dog", "dog", "cat"], False),
        (["red fox", "red fox cub"], False),
        (["red car", "red bus", "blue car", "blue bus"], False),
        (["cat dog", "cat", "dog"], True),
        (["haze farm", "haze farm road", "clear farm road", "clear farm", "cloud"], True),
        (["16 0", "7 1 0", "7 0", "0", "16"], True),
    ],
)
def test_lists_with_spaces_are_told_from_names_with_spaces(names, is_list):
    assert bool(space_separated(names)) == is_list


def test_a_thousand_class_columns(table):
    names = [f"a long name for class {i} of many" for i in range(997)] + ["tag", "date", "train"]
    rows = [",".join([name, *("01"[i % 3 == row] for i in range(1000))]) for row, name in enumerate(PETS)]
    result = tags(table(" / ".join([",".join(["image", *names]), *rows])))
    assert list(result.values()) == [sorted(names[row::3]) for row in range(3)]


@pytest.mark.parametrize(
    ("name", "encoding", "words"),
    [
        ("tags.csv", "cp1252", ["Bär", "niño", "ræv"]),
        ("tags.csv", "cp1251", ["кабан", "лиса", "олень"]),
        ("tags.csv", "utf-8", ["猫"]),
        ("tags.txt", "utf-16", ["Möwe", "猫"]),
    ],
)
def test_the_text_that_excel_saves(tmp_path, name, encoding, words):
    text = "image\ttags\r\n" + "".join(f"p{i}.jpg\t{words[i % len(words)]}\r\n" for i in range(32))
    assert list(load_dataset(put(tmp_path / name, text.encode(encoding))).classes) == words


def test_a_guessed_code_page_is_named_and_can_be_set(tmp_path):
    spec = put(tmp_path / "tags.csv", "image,tags\na.jpg,żubr\n".encode("cp1250"))
    assert "::encoding=" in load_dataset(spec).notes[0]
    assert load_dataset(f"{spec}::encoding=windows-1250").classes == ("żubr",)


@given(
    st.text(st.characters(categories=["Lu", "Ll", "Lo", "So"]), min_size=1, max_size=6), st.integers(1, 40)
)
def test_utf_8_is_never_taken_for_a_code_page(tmp_path_factory, word, rows):
    spec = put(
        tmp_path_factory.mktemp("text") / "t.csv", "image,tags,x\n" + f"{word}.jpg,cat,{word}\n" * rows
    )
    assert tags(spec) == {f"{word}.jpg": ["cat"]}


def workbook(path, sheets, merged=""):
    """The least that an .xlsx needs. Text is inline, and None is an empty cell."""

    def cell(place, value):
        text = f't="inlineStr"><is><t>{value}</t></is>' if isinstance(value, str) else f"><v>{value}</v>"
        return "" if value is None else f'<c r="{place}" {text}</c>'

    schema = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    with zipfile.ZipFile(path, "w") as book:
        listed = "".join(
            f'<sheet name="{name}" sheetId="{i}" r:id="s{i}"/>' for i, name in enumerate(sheets, 1)
        )
        book.writestr("xl/workbook.xml", f'<workbook xmlns:r="{schema}"><sheets>{listed}</sheets></workbook>')
        link = '<Relationship Id="{}" Type="' + schema + '/{}" Target="{}"/>'
        links = "".join(
            link.format(f"s{i}", "worksheet", f"worksheets/{i}.xml") for i in range(1, len(sheets) + 1)
        )
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        main = link.format("w", "officeDocument", "xl/workbook.xml")
        book.writestr("_rels/.rels", f"<Relationships>{main}</Relationships>")
        for i, rows in enumerate(sheets.values(), 1):
            cells = (
                "".join(cell(f"{c}{r}", v) for c, v in zip("BCD", row, strict=False))
                for r, row in enumerate(rows, 2)
            )
            data = "".join(f'<row r="{r}">{row}</row>' for r, row in enumerate(cells, 2))
            merges = merged and f'<mergeCells><mergeCell ref="{merged}"/></mergeCells>'
            book.writestr(
                f"xl/worksheets/{i}.xml", f"<worksheet><sheetData>{data}</sheetData>{merges}</worksheet>"
            )
    return str(path)


def test_workbooks(tmp_path):
    counts = [["Survey"], ["File", "cat", "dog"], ["a.jpg", 1, 2], ["b.jpg", 3, None], ["c.jpg", 0, 0]]
    listed = [["File", "Species"], ["a.jpg", "cat"], [None, "dog"], ["b.jpg", "cat"], ["c.jpg", "empty"]]
    assert tags(workbook(tmp_path / "a.xlsx", {"Read me": [["name", "date"]], "Data": counts})) == PETS
    assert tags(workbook(tmp_path / "b.xlsx", {"Data": listed}, merged="B3:B4")) == PETS
    choices = offered(workbook(tmp_path / "c.xlsx", {"May 1": counts, "June": counts[:3]}))
    assert [len(tags(choice)) for choice in choices] == [3, 1]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.jsonl", "\n".join(json.dumps({"file_name": k, "labels": v}) for k, v in PETS.items())),
        (
            "m.jsonl",
            "\n".join(json.dumps({"file_name": k, "objects": {"category": v}}) for k, v in PETS.items()),
        ),
        (
            "exiftool.json",
            json.dumps([{"SourceFile": k} | ({"Subject": v} if v else {}) for k, v in PETS.items()]),
        ),
        ("by_name.json", json.dumps(PETS)),
    ],
)
def test_json_records(table, name, text):
    assert tags(table(text, name)) == PETS
