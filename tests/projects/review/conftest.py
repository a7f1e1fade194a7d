import pytest

from cpe_wsod.review import images
from tests.browser import chromium
from tests.projects.review.made_runs import make_run
from tests.projects.review.user import User


@pytest.fixture
def in_order(monkeypatch):
    """Reviews take the first images that are not boxed, whatever the real choice is."""

    def choose(tags, detections, boxed, count):
        return [image for image in range(len(tags)) if not boxed[image]][:count]

    monkeypatch.setattr(images, "choose", choose)


@pytest.fixture
def run(tmp_path, in_order):
    photos = {"a.png": ["cat"], "b.png": ["cat", "dog"], "c.png": ["dog"], "d.png": ["cat"]}
    detections = {
        "a.png": [("cat", 0.9, [100, 100, 200, 200]), ("dog", 0.9, [0, 0, 50, 50])],
        "b.png": [
            *(("cat", 0.9, [10, 10, 90, 90]), ("cat", 0.6, [110, 10, 190, 90])),
            *(("cat", 0.4, [210, 10, 290, 90]), ("dog", 0.2, [300, 200, 420, 290])),
            ("dog", 0.1, [10, 200, 90, 290]),
        ],
        "c.png": [("dog", 0.8, [50, 50, 150, 150])],
    }
    return make_run(tmp_path, photos, detections)


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def user(browser, tmp_path):
    """With an empty browser profile. A script's error, or anything that the policy blocks, fails the test."""
    with browser.new_context(viewport={"width": 1100, "height": 700}, has_touch=True) as profile:
        profile.set_default_timeout(20_000)
        errors = []
        profile.on("weberror", lambda error: errors.append(error.error))
        profile.on("console", lambda message: message.type == "error" and errors.append(message.text))
        yield User(profile.new_page(), tmp_path / "Downloads")
    assert not errors
