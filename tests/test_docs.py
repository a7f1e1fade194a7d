"""The manual's generated pages are current, and its links lead somewhere."""

import re
from collections import Counter
from itertools import pairwise
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from cpe_wsod import CONFIGS
from detectron2_ext.config import load_config
from detectron2_ext.utils.dotted import dotted
from docs import generate
from tests.runs import ROOT

MARKDOWN = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    return [target for child in inline if (target := child.attrGet("href") or child.attrGet("src"))]


def anchors(page):
    """As GitHub makes them from headings: a repeated one gets -1, -2 and so on."""
    titles = (text for opening, text in pairwise(tokens(page)) if opening.type == "heading_open")
    words = ("".join(child.content for child in title.children).lower() for title in titles)
    counts = Counter(re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in words)
    return {f"{slug}-{i}" if i else slug for slug, count in counts.items() for i in range(count)}


def broken_links(page):
    broken = []
    for link in links(page):
        url = urlsplit(link)
        target = page.parent / unquote(url.path) if url.path else page
        if not url.scheme and not (target.exists() and (not url.fragment or url.fragment in anchors(target))):
            broken.append(link)
    return broken


@pytest.mark.parametrize("name", generate.PAGES)
def test_a_generated_page_is_current(name):
    assert (generate.DOCS / name).read_text(encoding="utf-8") == generate.current_text(name), "run make docs"


def test_the_reference_has_the_keys_of_the_fit_recipe_and_of_the_papers_methods():
    page = (generate.DOCS / "config-keys.md").read_text(encoding="utf-8")
    keys = [name for name, _ in dotted(load_config(CONFIGS / "fit.yaml"))]
    components = ("WSOD.DENSEDETECTOR.", "WSOD.CPE.", "WSOD.MIL.")  # other tests register more
    wanted = [key for key in keys if not key.startswith("WSOD.") or key.startswith(components)]
    assert "WSOD.CPE.ALPHA" in wanted and not [key for key in wanted if f"| `{key}` |" not in page]


@pytest.mark.parametrize("page", MARKDOWN, ids=lambda page: page.name)
def test_every_link_resolves(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    (tmp_path / "b.md").write_text("## The `fit` command, again\n\n```sh\n# comment\n```\n")
    (page := tmp_path / "a.md").write_text(
        "# Top\n[a](#top) [b](b.md#the-fit-command-again) [c](b.md#comment) ![d](gone.png)\n\n"
        "| Table |\n|---|\n| [e](#top-1) |\n"
    )
    assert broken_links(page) == ["b.md#comment", "gone.png", "#top-1"]


def test_the_readme_links_to_every_page():
    linked = {ROOT / urlsplit(link).path for link in links(ROOT / "README.md")}
    assert set(ROOT.glob("docs/*.md")) <= linked


def test_the_pages_that_the_source_names_exist():
    folders = ("cpe_core", "detectron2_ext", "projects", "slurm")
    files = [file for name in folders for kind in ("py", "yaml") for file in (ROOT / name).rglob(f"*.{kind}")]
    named = {page for file in files for page in re.findall(r"docs/[\w-]+\.md", file.read_text("utf-8"))}
    assert named and not [page for page in named if not (ROOT / page).exists()]
