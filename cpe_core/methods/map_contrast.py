"""Our extension of CPE to a frozen backbone: the contrast between a box and its strips, on class maps."""

from collections.abc import Iterable
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..box_scorer import BoxScorer, scorer_losses
from ..class_maps import ClassMaps
from ..geometry import apply_deltas, clipped, strips, widened
from ..integral_image import box_means, box_sums
from ..parts import Bag, Head, Miner, Output, Sizes, register


def side_contrast(maps: Tensor, boxes: Tensor, t: float) -> Tensor:
    """[4, N, C] how much fuller of each class in `maps` [H, W, C] each box is than each of its strips."""
    around = strips(boxes, (maps.shape[0], maps.shape[1]), t).flatten(0, 1)
    means = box_means(maps, torch.cat([boxes, around])).view(5, len(boxes), -1)
    return (means[0] - means[1:]).clamp(0, 1)


@register
class MapContrast(Head):
    """Contrast teaches the first stage. Each stage, times the contrast, teaches the next."""

    def __init__(
        self,
        sizes: Sizes,
        miner: Miner,
        *,
        t: float = 4.0,
        contrast: bool = True,
        upright: float = 0.2,
        context_weight: float = 0.2,
        overlooked: float = 0.3,
        alike: float = 0.9,
        levels: tuple[float, ...] = (0.4, 0.55),
        stages: int = 2,
        regress: bool = True,
        boxes_per_image: int = 128,
        bins: int = 5,
        width: int = 64,
        hidden: int = 384,
        dropout: float = 0.2,
    ):
        super().__init__()
        if stages < 1 or bins < 3 or len(levels) != 2 or t <= 0:
            raise ValueError("it needs 1 or more STAGES, 3 or more BINS, two LEVELS and T above 0")
        self.miner, self.t, self.contrast, self.regress = miner, t, contrast, regress
        self.upright, self.boxes_per_image = upright, boxes_per_image
        self.maps = ClassMaps(sizes, context_weight, overlooked, alike, levels)
        self.stages = nn.ModuleList(BoxScorer(sizes, bins, width, hidden, dropout) for _ in range(stages))

    def prepare(self, bags: Iterable[Bag]) -> None:
        self.maps.fit(bags)

    def wholeness(self, maps: Tensor, boxes: Tensor, alone: bool = False) -> Tensor:
        """[N, C] the contrast, times the box's share of the class nearby.

        With `alone` it is the root of the share in the whole image, which suits a single object.
        """
        if self.contrast:
            sides = side_contrast(maps, boxes, self.t)
            contrast = (sides.mean(0) + sides.amin(0)) / 2
        else:
            contrast = box_means(maps, boxes)[:, 0, 0].clamp(0, 1)
        inside, nearby = (
            box_sums(maps, torch.cat([boxes, widened(boxes, 0.5)]))[:, 0, 0].clamp(min=0).chunk(2)
        )
        # Objects stand side by side far more often than on top of each other, so wide boxes merge more.
        sides = (boxes[:, 2:] - boxes[:, :2]).clamp(min=0.1)
        contrast = contrast * (sides[:, 1:] / sides.sum(1, keepdim=True)) ** (2 * self.upright)
        if alone:
            return contrast * (inside / (maps.sum((0, 1)) + 0.1)).sqrt()
        return contrast * inside / (nearby + 0.1)

    def forward(self, bag: Bag) -> Output:
        cells, boxes = self.maps.cells(bag), bag.boxes / bag.stride
        logits = self.maps(cells)
        maps, background = logits.softmax(2).split([logits.shape[2] - 1, 1], 2)

        def read(boxes: Tensor) -> list[tuple[Tensor, Tensor]]:
            inputs = (
                cells.to(bag.feature_map.dtype),
                1 - background,
                boxes,
                box_means(cells, boxes)[:, 0, 0],
            )
            return [stage(*inputs) for stage in self.stages]

        def judge(fit: Tensor, deltas: Tensor, boxes: Tensor, maps: Tensor) -> tuple[Tensor, Tensor]:
            moved = clipped(apply_deltas(boxes, deltas), cells.shape[:2]) if self.regress else boxes
            return fit * self.wholeness(maps, moved) ** 0.75, moved

        if bag.labels is None:
            fits, deltas = map(torch.stack, zip(*read(boxes), strict=True))
            scores, moved = judge(fits.sigmoid().mean(0), deltas.mean(0), boxes, maps)
            return Output(scores, boxes=moved * bag.stride)

        def spread(tagged: Tensor) -> Tensor:
            """[N, T] -> [N, C]."""
            return tagged.new_zeros(len(tagged), maps.shape[2]).index_copy_(1, bag.tags, tagged)

        # The tags rule the other classes out. An image without tags has a map of zeros.
        tagged = torch.cat([logits[..., bag.tags], logits[..., -1:]], 2).softmax(2)[..., :-1]
        has_tags = len(bag.tags) > 0
        first = self.wholeness(tagged, boxes, alone=True) if has_tags else boxes[:, :0]
        output = Output(spread(first))
        teacher, taught = output.scores, bag.boxes
        boxes = boxes[self.draw(first, box_means(1 - background, boxes).flatten())]
        suspect = spread(box_means(tagged, boxes)[:, 0, 0] if has_tags else boxes[:, :0]) > 0.2
        for k, (fit, deltas) in enumerate(read(boxes), 1):
            output.seeds = self.miner.select(replace(bag, boxes=taught), teacher) if has_tags else None
            losses = scorer_losses(fit, deltas, boxes * bag.stride, output.seeds, suspect)
            output.losses[f"loss_fit{k}"], output.losses[f"loss_box{k}"] = losses[0], losses[1] * self.regress
            if has_tags and k < len(self.stages):
                scores, moved = judge(fit.detach()[:, bag.tags].sigmoid(), deltas.detach(), boxes, tagged)
                teacher, taught = spread(scores), moved * bag.stride
        return output

    def draw(self, scores: Tensor, foreground: Tensor) -> Tensor:
        """The rows to train on: mostly those with high `scores` [N, T] or much `foreground` [N]."""
        relative = F.pad(scores / scores.amax(0).clamp(min=1e-6), (0, 1)).amax(1)
        chances = 0.05 + 0.3 * foreground.clamp(min=0) + relative + 5 * relative**4
        return chances.nan_to_num(1.0).multinomial(min(self.boxes_per_image, len(chances)))

    def strips(self, bag: Bag) -> Tensor:
        return strips(bag.boxes, bag.image_size, self.t)

    def explain(self, bag: Bag) -> Tensor:
        """[4, N, C] the contrast on each of geometry.SIDES."""
        maps = self.maps(self.maps.cells(bag)).softmax(2)[..., :-1]
        return side_contrast(maps, bag.boxes / bag.stride, self.t)
