import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cpe_core.fit.class_maps import ClassMaps, with_lookalikes
from cpe_core.fit.contrast import completeness, side_contrast
from cpe_core.fit.map_contrast import MapContrast
from cpe_core.fit.peaks import Peaks
from cpe_core.geometry import apply_deltas, iou, voted
from cpe_core.integral_image import box_means
from cpe_core.parts import Bag, Sizes
from tests.strategies import random_bag, random_boxes, seeds


@given(seeds, st.integers(1, 4))
def test_box_means_equal_means_of_the_enlarged_map(seed, bins):
    torch.manual_seed(seed)
    features = torch.randn(5, 7, 3)
    fine = torch.nn.functional.pad(
        features.repeat_interleave(4, 0).repeat_interleave(4, 1), (0, 0, 8, 60, 8, 60)
    )
    x, y = torch.randint(-8, 20, (2,)).tolist()  # in quarters of a cell; the box may leave the map
    w, h = torch.randint(1, 9, (2,)).tolist()
    expected = fine[y + 8 : y + 8 + h * bins, x + 8 : x + 8 + w * bins].view(bins, h, bins, w, 3).mean((1, 3))
    box = torch.tensor([[x, y, x + w * bins, y + h * bins]]) / 4
    torch.testing.assert_close(box_means(features, box, bins)[0], expected, atol=1e-4, rtol=0)


def test_contrast_is_full_on_the_sides_where_the_object_ends():
    class_probs = torch.zeros(20, 20, 1)
    class_probs[4:12, 4:16] = 1
    whole, left_part = side_contrast(class_probs, torch.tensor([[4.0, 4, 16, 12], [4, 4, 12, 12]]), 4.0)[
        ..., 0
    ].T
    assert whole.tolist() == pytest.approx([1, 1, 1, 1], abs=1e-5)
    assert left_part.tolist() == pytest.approx([1, 0, 1, 1], abs=1e-5)


def test_classes_are_alike_by_their_looks_and_not_by_sharing_images():
    labels = torch.tensor(
        [[1.0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 1], [0, 0, 1, 1], [0, 0, 1, 0], [0, 0, 0, 0]]
    )
    embeddings = torch.tensor([[1.0, 0.1], [1, -0.1], [0, 1], [0, 1], [0, 1], [1, 0]])
    assert with_lookalikes(labels, embeddings, 0.9).tolist() == [
        [1, 1, 0, 0],
        [1, 1, 0, 0],
        *labels[2:].tolist(),
    ]


def test_worked_vote():
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 15, 10], [50, 50, 60, 60]])
    assert voted(boxes[:1], boxes, torch.tensor([[1.0, 0.5, 1.0]]), 0.5).tolist() == [[0, 0, 11, 10]]
    assert torch.equal(voted(boxes[:1], boxes, torch.zeros(1, 3), 0.5), boxes[:1])


def test_peaks_takes_a_second_object_and_neither_a_part_nor_a_weak_box():
    bag = random_bag(4, tags=(1,), classes=2)
    bag.boxes = torch.tensor([[0.0, 0, 40, 40], [5, 5, 15, 15], [60, 0, 90, 40], [0, 60, 30, 90]])
    picked = Peaks(ratio=0.6).select(bag, torch.tensor([[1, 0.9], [1, 0.8], [1, 0.6], [1, 0.5]]))
    assert picked.classes.tolist() == [1, 1]
    torch.testing.assert_close(picked.boxes, bag.boxes[[0, 2]])


def scenes(classes):
    """Gives bags whose first box is the object. Each class has a low-attention background of its own."""
    torch.manual_seed(0)
    objects, backgrounds = 2 * torch.randn(2, classes + 1, 24)

    def scene(kind):
        x, y = torch.randint(1, 7, (2,)).tolist()
        box = torch.tensor([[x, y, x + 6.0, y + 5]])
        features, saliency = backgrounds[kind] + 0.5 * torch.randn(14, 14, 24), torch.full((14, 14), 0.2)
        features[y : y + 5, x : x + 6] += objects[kind] - backgrounds[kind]
        saliency[y : y + 5, x : x + 6] = 5
        labels = torch.eye(classes + 1)[kind, :classes]  # the last kind has no tag
        boxes = torch.cat([box, random_boxes(60, 14, 14, 2.0)])
        return Bag(boxes, boxes[:, :0], features.permute(2, 0, 1), 1, (14, 14), labels, saliency)

    return scene


@pytest.mark.parametrize("classes", [1, 3])
def test_class_maps_find_objects_and_not_their_usual_surroundings(classes):
    scene, class_maps = scenes(classes), ClassMaps(Sizes(classes, 0, 24))
    class_maps.fit(scene(i % (classes + 1)) for i in range(40))
    for kind in range(classes):
        bag = scene(kind)
        class_probs, _ = class_maps.probabilities(class_maps.patch_features(bag))
        best = completeness(class_probs, bag.boxes)[:, kind].argmax()
        assert iou(bag.boxes[:1], bag.boxes[best][None]) > 0.8


def test_each_network_learns_to_score_and_to_move_boxes():
    scene, head = scenes(2), MapContrast(Sizes(2, 0, 24), Peaks(), width=8, hidden=64)
    with torch.no_grad():
        head.prepare(scene(i % 3) for i in range(30))
    optimizer = torch.optim.Adam(head.stages.parameters(), 3e-3)
    for step in range(240):
        optimizer.zero_grad()
        sum(head(scene(step % 3)).losses.values()).backward()
        optimizer.step()

    head.eval()
    for kind in range(2):
        bag = scene(kind)
        whole = bag.boxes[:1]
        boxes = whole + torch.tensor([[0, 0, 0, 0], [2, 1.5, -2, -1.5], [1, 1, 1, 1]])  # whole, part, shifted
        features = head.maps.patch_features(bag)
        for logits, deltas in head.run_stages(bag, features, head.maps.probabilities(features)[1], boxes):
            scores = logits.sigmoid()  # each starts at 0.05
            assert scores[0, kind] > 0.6 and scores[1, kind] < 0.3 and scores[0, 1 - kind] < 0.2
            assert iou(apply_deltas(boxes, deltas), whole)[2] > iou(boxes, whole)[2] + 0.1
