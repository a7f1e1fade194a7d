"""A head for a frozen backbone: the contrast between a box and its strips, measured on class maps."""

from collections.abc import Iterable
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..geometry import apply_deltas, clipped, strips
from ..integral_image import box_means
from ..parts import Bag, Head, Miner, Output, Sizes, register
from .box_scorer import BoxScorer, scorer_losses
from .class_maps import ClassMaps
from .contrast import completeness, side_contrast

COMPLETENESS_POWER = 0.75  # a box's score is the network's times its completeness to this power
IGNORE_ABOVE = 0.2  # a box with this mean probability of a tagged class is never a negative for it
# A proposal's weight in the draw of training boxes: a floor, and the factors of its mean foreground
# probability and of the fourth power of its relative score
DRAW_FLOOR, DRAW_FOREGROUND, DRAW_PEAK = 0.05, 0.3, 5


def scatter_to_classes(values: Tensor, tags: Tensor, classes: int) -> Tensor:
    """[N, T] values of the `tags` [T] -> [N, C], with zeros for the other classes."""
    return values.new_zeros(len(values), classes).index_copy_(1, tags, values)


@register
class MapContrast(Head):
    """Scores proposals by their contrast on class maps, and trains small networks on the best of them.

    `prepare` fits the class maps from the tags. The boxes with the highest completeness then supervise the
    first BoxScorer, and each scorer's output, times the completeness, supervises the next.

    Args:
        sizes: the number of classes and the depth of the feature map.
        miner: picks each stage's pseudo boxes from the scores of the stage before.
        t: the paper's t. A larger one makes the strips thinner.
        contrast: False scores a box by its mean class probability alone.
        upright: the preference for tall boxes, against merging neighbours. Set 0 for views from above.
        context_weight: the weight of low-attention regions as negatives for every class.
        overlooked: the saliency, whose mean is 1, below which a region is a low-attention one.
        alike: the cosine similarity above which two classes count as look-alikes.
        levels: class evidence below the first value means background, and above the second the class.
        stages: the number of BoxScorer networks.
        regress: whether they also move the boxes.
        boxes_per_image: the proposals that are drawn from an image to train them.
        bins: the side of the grid that each one pools over a box and its margin.
        width: the channels in that grid.
        hidden: the width of each one's hidden layer.
        dropout: the dropout probability of their input channels and hidden units.
    """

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
        self.classes, self.upright, self.boxes_per_image = sizes.classes, upright, boxes_per_image
        self.maps = ClassMaps(sizes, context_weight, overlooked, alike, levels)
        self.stages = nn.ModuleList(BoxScorer(sizes, bins, width, hidden, dropout) for _ in range(stages))

    def prepare(self, bags: Iterable[Bag]) -> None:
        self.maps.fit(bags)

    def forward(self, bag: Bag) -> Output:
        return self.detect(bag) if bag.labels is None else self.supervise(bag)

    def detect(self, bag: Bag) -> Output:
        """Score and move every proposal with the mean of the stages."""
        patch_features, boxes = self.maps.patch_features(bag), bag.boxes / bag.stride
        class_probs, foreground = self.maps.probabilities(patch_features)
        outputs = self.run_stages(bag, patch_features, foreground, boxes)
        logits, deltas = map(torch.stack, zip(*outputs, strict=True))
        scores, moved = self.rescore(logits.sigmoid().mean(0), deltas.mean(0), boxes, class_probs)
        return Output(scores, boxes=moved * bag.stride)

    def supervise(self, bag: Bag) -> Output:
        """Each stage's losses, on a draw of the proposals. An image without tags is all background."""
        patch_features, boxes = self.maps.patch_features(bag), bag.boxes / bag.stride
        tag_probs, foreground = self.maps.probabilities(patch_features, bag.tags)  # [H, W, T], [H, W, 1]
        has_tags = len(bag.tags) > 0
        tag_scores = self.completeness(tag_probs, boxes, single_object=True) if has_tags else boxes[:, :0]
        output = Output(scatter_to_classes(tag_scores, bag.tags, self.classes))

        boxes = boxes[self.draw_rows(tag_scores, box_means(foreground, boxes).flatten())]
        tag_means = box_means(tag_probs, boxes)[:, 0, 0] if has_tags else boxes[:, :0]
        ignore_mask = scatter_to_classes(tag_means, bag.tags, self.classes) > IGNORE_ABOVE

        candidates, candidate_scores = bag, output.scores  # what the miner picks the next seeds from
        for k, (logits, deltas) in enumerate(self.run_stages(bag, patch_features, foreground, boxes), 1):
            output.seeds = self.miner.select(candidates, candidate_scores) if has_tags else None
            score_loss, box_loss = scorer_losses(
                logits, deltas, boxes * bag.stride, output.seeds, ignore_mask
            )
            output.losses |= {f"loss_fit{k}": score_loss, f"loss_box{k}": box_loss * self.regress}
            if has_tags and k < len(self.stages):
                confidence = logits.detach()[:, bag.tags].sigmoid()
                tag_scores, moved = self.rescore(confidence, deltas.detach(), boxes, tag_probs)
                candidates = replace(bag, boxes=moved * bag.stride)
                candidate_scores = scatter_to_classes(tag_scores, bag.tags, self.classes)
        return output

    def run_stages(
        self, bag: Bag, patch_features: Tensor, foreground: Tensor, boxes: Tensor
    ) -> list[tuple[Tensor, Tensor]]:
        """Each stage's logits [N, C] and box deltas [N, 4], for `boxes` [N, 4] in patches."""
        box_features = box_means(patch_features, boxes)[:, 0, 0]
        patch_features = patch_features.to(bag.feature_map.dtype)
        return [stage(patch_features, foreground, boxes, box_features) for stage in self.stages]

    def completeness(self, class_probs: Tensor, boxes: Tensor, single_object: bool = False) -> Tensor:
        """[N, C] `contrast.completeness` with this head's options."""
        return completeness(class_probs, boxes, self.t, self.upright, self.contrast, single_object)

    def rescore(
        self, confidence: Tensor, deltas: Tensor, boxes: Tensor, class_probs: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`confidence` [N, C] weighted by the completeness of the moved `boxes`, and those boxes [N, 4]."""
        moved = clipped(apply_deltas(boxes, deltas), class_probs.shape[:2]) if self.regress else boxes
        return confidence * self.completeness(class_probs, moved) ** COMPLETENESS_POWER, moved

    def draw_rows(self, scores: Tensor, foreground: Tensor) -> Tensor:
        """The proposals to train on: mostly those with high `scores` [N, T] or much `foreground` [N]."""
        relative = F.pad(scores / scores.amax(0).clamp(min=1e-6), (0, 1)).amax(1)
        weights = DRAW_FLOOR + DRAW_FOREGROUND * foreground.clamp(min=0) + relative + DRAW_PEAK * relative**4
        return weights.nan_to_num(1.0).multinomial(min(self.boxes_per_image, len(weights)))

    def class_probs(self, bag: Bag) -> Tensor:
        """[H, W, C] the class maps."""
        return self.maps.probabilities(self.maps.patch_features(bag))[0]

    def strips(self, bag: Bag) -> Tensor:
        return strips(bag.boxes, bag.image_size, self.t)

    def explain(self, bag: Bag) -> Tensor:
        """[4, N, C] the contrast on each of geometry.SIDES."""
        return side_contrast(self.class_probs(bag), bag.boxes / bag.stride, self.t)
