"""The cross-validated tag classifier, on feature maps in which an object is a single patch."""

import pytest
import torch

from cpe_core.fit import tag_check
from cpe_core.fit.tag_check import NO_CLASS, calibrate, cross_validate, find_suspects, summarize
from cpe_core.parts import Bag


def images(labels, noise=0.0, seed=0):
    generator = torch.Generator().manual_seed(seed)
    maps = torch.randn(len(labels), 32, 7, 7, generator=generator)
    for image, label in labels.nonzero().tolist():
        maps[image, label].view(-1)[(image + 7 * label) % 49] += 12
    maps += noise * torch.randn(maps.shape, generator=generator)
    return [summarize(Bag(torch.zeros(0, 4), torch.zeros(0, 0), x, 14, (98, 98))) for x in maps]


def one_tag_each(count, classes=3):
    return torch.eye(classes, dtype=torch.bool)[torch.arange(count) % classes]


def ranked_right(logits, tagged):
    """The fraction of pairs of a tagged and an untagged image that are in the right order."""
    return float((logits[tagged][:, None] > logits[~tagged]).float().mean())


def test_small_objects_are_found_and_right_tags_are_left_alone():
    labels, state = one_tag_each(90), torch.get_rng_state()
    result = cross_validate(images(labels), labels)
    assert all(ranked_right(result.logits[:, c], labels[:, c]) > 0.99 for c in range(3))
    assert find_suspects(result, labels) == [] and result.copies == 0
    assert torch.equal(state, torch.get_rng_state())


def test_wrong_missing_and_swapped_tags_are_told_apart():
    shown = one_tag_each(120)
    labels = shown.clone()
    labels[0, 1] = True
    labels[1, 1] = False
    labels[2] = torch.tensor([True, False, False])
    suspects = find_suspects(cross_validate(images(shown), labels), labels)
    assert suspects[0][:3] == (2, 0, 2)
    assert {suspect[:3] for suspect in suspects[1:]} == {(0, 1, NO_CLASS), (1, NO_CLASS, 1)}


@pytest.mark.parametrize("max_images", [300, 150])
def test_tags_that_can_only_be_memorised_score_as_chance_even_with_near_copies(max_images, monkeypatch):
    monkeypatch.setattr(tag_check, "MAX_IMAGES", max_images)
    monkeypatch.setattr(tag_check, "CHUNK", 64)
    blank, labels = torch.zeros(60, 1, dtype=torch.bool), (torch.arange(60) % 2 == 0).repeat(5)[:, None]
    summaries = [summary for noise in (0, 0, 0.02, 0.05, 0.1) for summary in images(blank, noise)]
    result = cross_validate(iter(summaries), labels)
    assert result.copies == max_images - 60 and ranked_right(result.logits[:, 0], labels[:, 0]) < 0.7
    assert find_suspects(result, labels) == []
    monkeypatch.setattr(tag_check, "MAX_IMAGES", 300)
    monkeypatch.setattr(tag_check, "COPY_SIMILARITY", 2)
    monkeypatch.setattr(tag_check, "_assign_folds", lambda rows: torch.arange(len(rows)) // 60)
    assert ranked_right(cross_validate(summaries, labels).logits[:, 0], labels[:, 0]) > 0.8  # the leak


def test_images_past_the_limit_are_scored_too(monkeypatch):
    monkeypatch.setattr(tag_check, "MAX_IMAGES", 60)
    labels = one_tag_each(90)
    logits = cross_validate(iter(images(labels)), labels).logits
    assert torch.equal(logits[60:].argmax(1), torch.arange(30) % 3)


@pytest.mark.parametrize(
    ("count", "tagged", "checked"),
    [
        (1, [1], [False]),
        (10, [10], [False]),
        (10, [5], [True]),
        (20, [4, 5, 15, 16], [False, True, True, False]),
    ],
)
def test_a_class_needs_five_pictures_with_its_tag_and_five_without(count, tagged, checked):
    labels = torch.arange(count)[:, None] < torch.tensor(tagged)
    result = cross_validate(images(labels), labels)
    assert result.checked.tolist() == checked and result.logits.isfinite().all()
    assert find_suspects(result, labels) == []


def test_calibration_recovers_known_odds_and_ignores_logits_that_say_nothing():
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(20_000, generator=generator)
    tagged = torch.rand(20_000, generator=generator) < (3 * logits - 4).sigmoid()
    torch.testing.assert_close(calibrate(logits, tagged), 3 * logits - 4, atol=0.2, rtol=0.05)
    for useless in (-logits, torch.ones(20_000)):
        assert calibrate(useless, tagged).sigmoid().tolist() == pytest.approx(
            [float(tagged.float().mean())] * 20_000, abs=1e-3
        )
