import csv

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from detectron2_ext.data.load import load_dataset
from tests.dataset_files import put, tags


@pytest.mark.parametrize(
    "text",
    [
        'image,tags\na.jpg,"cat, big dog"\nb.jpg,cat\nc.jpg,\n',
        "image,tags\na.jpg,cat;big dog\nb.jpg,cat;\nc.jpg\n",
        "\ufeffMy tags;;\r\nFile;pets.xlsx\r\n;;\r\n"
        "IMAGE; Tags ;\r\na.jpg;cat, big dog;\r\n\r\nb.jpg;cat\r\nc.jpg;\r\n",
        "Bild\tTiere\n./a.jpg\tcat|big\xa0dog\nb.jpg\tcat\nc.jpg\t\n",
        ",id,labels\n0,a,\"['cat', 'big dog']\"\n1,b,['cat']\n2,c,[]\n",
        "id,filename,class,xmin\n1,a.jpg,cat,3\n2,b.jpg,cat,4\n3,a.jpg,big dog,oops\n4,c.jpg,,\n",
        "file,tag 1,tag 2\na.jpg,cat,big dog\nb.jpg,,cat\nc.jpg,,\n",
        "image;cat;big dog\na.jpg;1E+00;1,0\nb.jpg;1E+00;0,0\nc.jpg;0E+00;0,0\n",
        "image,split,cat,big dog\na.jpg,train,1,1.0\nb.jpg,val,TRUE,0\nc.jpg,train,,-1\n",
    ],
)
def test_every_table_layout(tmp_path, text):
    for name in "abc":
        put(tmp_path / f"images/{name}.jpg")
    spec = put(tmp_path / "tags.csv", text)
    assert tags(spec) == {"a.jpg": ["big dog", "cat"], "b.jpg": ["cat"], "c.jpg": []}
    assert load_dataset(spec).records[0].path == str(tmp_path / "images/a.jpg")


NAMES = st.sampled_from(["cat", "<script>", "=1+1", "a/b", "hot dog", "猫", 'say "hi"', "it's"])


@given(st.lists(st.sets(NAMES), min_size=1, max_size=5), st.sampled_from(",;\t"), st.sampled_from(",;|"))
@example([{"a/b", "cat", "=1+1", "<script>"}, set()], "\t", ",")
def test_tables_read_back(tmp_path_factory, rows, delimiter, separator):
    expected = {f"=1+1 <b> фото {i}.jpg": sorted(row) for i, row in enumerate(rows)}
    path = tmp_path_factory.mktemp("table") / "tags.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerows(
            [
                ["image", "tags"],
                *([name, separator.join(expected_tags)] for name, expected_tags in expected.items()),
            ]
        )
    assert tags(path) == expected
