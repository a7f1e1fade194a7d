import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cpe_core.models.sample import View
from detectron2_ext.engine.loader import draws
from detectron2_ext.engine.mapper import merge_on_grid
from detectron2_ext.engine.pixels import resize_to


def test_a_box_past_the_border_flips_inside_the_image():
    box = torch.tensor(np.array([[10, 10, 101, 50]], np.uint16), dtype=torch.float32)
    assert View.of((60, 100), 100, flip=True).from_original(box).tolist() == [[0, 10, 90, 50]]


def test_the_longest_side_is_the_one_that_is_set():
    assert View.of((375, 500), 688, False).size == (516, 688)
    assert View.of((500, 333), 448, False, multiple=14).size == (448, 294)
    assert View.of((2, 5000), 480, False).size == (32, 480)


@given(st.integers(60, 200), st.integers(60, 200), st.integers(100, 400), st.booleans())
def test_boxes_move_with_their_pixels(height, width, side, flip):
    pixels = np.zeros((height, width, 3), np.uint8)
    pixels[10:40, 5:30] = 255
    box, view = torch.tensor([[5.0, 10, 30, 40]]), View.of((height, width), side, flip)
    bright = Image.fromarray(resize_to(view, Image.fromarray(pixels))[..., 0].numpy() > 127).getbbox()
    assert (view.from_original(box) - torch.tensor(bright)).abs().max() <= 1
    torch.testing.assert_close(view.to_original(view.from_original(box)), box, atol=1e-3, rtol=0)


def test_the_first_of_boxes_equal_on_the_grid_is_kept():
    boxes = torch.tensor([[40.0, 0, 80, 80], [0, 0, 16, 16], [3, 3, 19, 13], [4, 0, 16, 16]])
    assert merge_on_grid(boxes, 8).tolist() == [0, 1, 3]


def test_the_order_depends_on_neither_processes_nor_resumes():
    whole = list(draws(6, 3, 4, range(6), 0, 1))
    assert sorted(index for index, _ in whole[6:12]) == list(range(6))
    assert [index for index, _ in whole[:6]] != [index for index, _ in whole[6:12]]
    assert list(draws(6, 3, 4, range(2, 6), 1, 2)) == whole[9::2]
