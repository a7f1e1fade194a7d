"""The head that `cpe fit` trains and predicts with. It learns from pseudo boxes, and needs no proposals.

P patches, N boxes, C classes. Within this file, boxes are in units of patches.
Inference is also traced for ONNX, so it takes sizes from `shape`: a trace takes `len` as a constant.
"""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..assignment import Seeds
from ..cpu.nms import nms
from ..geometry import area, clipped, intersection, iou, patch_centres, strips, voted, widened
from ..integral_image import box_means
from ..parts import Bag, Head, Output, Sizes, register
from .class_maps import FEATURE_STD, ClassMaps
from .contrast import completeness, side_contrast
from .dense_network import DenseNetwork, Matches, dense_losses
from .edge_refiner import EdgeRefiner, Scene
from .paste import with_copy

NARROW = 16  # channels of the features that the refiner reads
IGNORE_PROBABILITY = 0.5  # above this, a tagged class's map may show an object that has no pseudo box
OBJECT_PROBABILITY = 0.4  # above this, a patch is part of the object that is copied
DOUBTFUL = 0.5  # if a class's best pseudo box has less weight, its negatives count less too
JITTER, FROM_PREDICTIONS = 0.13, 0.4  # the refiner's training boxes: most noise, and the fraction predicted
BEFORE_NMS, NMS_IOU, VOTE_IOU = 1000, 0.55, 0.6
# The fraction of the best box's objectness that a box needs to be kept, and to be refined more than once
KEEP, REFINE_AGAIN = 0.1, 0.3
MIDDLE = 0.15  # a box loses this fraction on each side before the class maps are averaged over it
EVEN_ODDS, STEEPNESS = 0.1, 1.5  # see `_calibrated`
NESTED, NESTED_FACTOR = 0.8, 0.3  # a box that holds, or lies in, a better one keeps this much of its score


@register
class DenseDetector(Head):
    """A dense network finds objects, a refiner tightens their boxes, and the strips' contrast rescores them.

    Args:
        sizes: the number of classes and the depth of the feature map.
        width: the dense network's channels.
        dropout: the fraction of the backbone's channels that is dropped in each training image.
        paste: the fraction of the training images in which a copy of an object is tried beside it, which
            teaches the detector to separate objects that overlap. It helps with herds, and harms elsewhere.
        crops: boxes that the refiner trains on, in each image.
        candidates: the most objects that are found in an image.
        refine_passes: how often a box goes through the refiner at test time.
        contrast: use the contrast between a box and its surroundings on the class maps, to choose among
            masks and to rescore detections.
    """

    needs_teacher = needs_image = calibrated = True
    needs_proposals = False

    def __init__(
        self,
        sizes: Sizes,
        *,
        width: int = 96,
        dropout: float = 0.1,
        paste: float = 0.0,
        crops: int = 6,
        candidates: int = 100,
        refine_passes: int = 2,
        contrast: bool = True,
    ):
        super().__init__()
        if width < 3 or crops < 1 or candidates < 1 or refine_passes < 0 or not 0 <= dropout < 1:
            raise ValueError(
                "it needs a WIDTH of 3 or more, 1 or more CROPS and CANDIDATES, 0 or more REFINE_PASSES, "
                "and a DROPOUT from 0 to below 1"
            )
        self.width, self.dropout, self.paste, self.crops = width, dropout, paste, crops
        self.candidates, self.refine_passes, self.contrast = candidates, refine_passes, contrast
        self.tag_maps = ClassMaps(sizes)  # learnt from tags, so they also show look-alikes and context
        self.object_maps = ClassMaps(sizes)  # learnt again from the masks that became pseudo boxes
        self.project = nn.Linear(sizes.channels, width + NARROW)
        self.network = DenseNetwork(width, sizes.classes)
        self.refiner = EdgeRefiner(NARROW)

    def prepare(self, bags: Iterable[Bag]) -> None:
        self.tag_maps.fit(bags)
        self.object_maps.load_state_dict(self.tag_maps.state_dict())

    def forward(self, bag: Bag) -> Output:
        return self._detect(bag) if bag.labels is None else self._train(bag)

    def _read(self, bag: Bag, mirrors: Iterable[bool]) -> tuple[Tensor, Tensor, Scene]:
        """Logits [P, C] and boxes [P, 4], averaged over the `mirrors`, and the refiner's input."""
        assert bag.image is not None
        features, dtype = bag.feature_map.permute(1, 2, 0), bag.feature_map.dtype
        scale = self.tag_maps.scale.expand(features.shape[2]) / FEATURE_STD
        features = features * F.dropout(scale, self.dropout, self.training).to(dtype)
        with torch.autocast(features.device.type, dtype, enabled=dtype != torch.float32):
            wide, narrow = self.project(features).split([self.width, NARROW], 2)
            results = [self.network(wide, mirror) for mirror in mirrors]
        logits, boxes = (torch.stack(tensors).mean(0) for tensors in zip(*results, strict=True))
        return logits, boxes, Scene(bag.image.float().permute(2, 0, 1), features, narrow)

    def _train(self, bag: Bag) -> Output:
        assert bag.pseudo_boxes is not None, "DenseDetector trains only on pseudo boxes"
        seeds, (tag_probs, object_probs) = bag.pseudo_boxes, self._tagged_probs(bag)
        if self.paste and len(seeds.boxes) and torch.rand(()) < self.paste:
            bag = with_copy(bag, object_probs > OBJECT_PROBABILITY)
        assert bag.pseudo_boxes is not None and bag.labels is not None
        targets = bag.pseudo_boxes._replace(boxes=bag.pseudo_boxes.boxes / bag.stride)
        ignore_mask = (tag_probs.maximum(object_probs) > IGNORE_PROBABILITY) & (not bag.fully_boxed)
        # Where a tag's boxes are doubtful, so is the absence of that class from the rest of the image.
        class_weights = 1 - bag.labels * (not bag.fully_boxed)
        sure = (targets.scores / DOUBTFUL).clamp(max=1)
        class_weights = class_weights.scatter_reduce(0, targets.classes, sure, "amax")

        logits, boxes, scene = self._read(bag, [bool(torch.rand(()) < 0.5)])
        centres = patch_centres(bag.feature_map.shape[1], bag.feature_map.shape[2], boxes.device)
        class_loss, box_loss, matches = dense_losses(
            logits, boxes, centres, targets, ignore_mask, class_weights
        )
        edge_loss = self._edge_loss(scene, boxes.detach(), targets, matches)
        losses = {"loss_class": class_loss, "loss_box": box_loss, "loss_edges": edge_loss}
        return Output(logits.detach().sigmoid(), losses, boxes.detach() * bag.stride, seeds)

    def _tagged_probs(self, bag: Bag) -> Tensor:
        """[2, P, C] the tag maps and the object maps, among the tagged classes alone."""
        features = self.tag_maps.patch_features(bag).flatten(0, 1)[None]
        probs = torch.cat([x.probabilities(features, bag.tags)[0] for x in (self.tag_maps, self.object_maps)])
        assert bag.labels is not None
        return probs.new_zeros(2, probs.shape[1], len(bag.labels)).index_copy(2, bag.tags, probs)

    def _edge_loss(self, scene: Scene, predicted: Tensor, targets: Seeds, matches: Matches) -> Tensor:
        """The refiner learns to get back to pseudo boxes from noisy copies of them, and from predictions."""
        if not len(matches.boxes):  # several processes need a gradient for every weight
            return 0 * torch.stack([weight.sum() for weight in self.refiner.parameters()]).sum()
        chances = matches.strengths * targets.scores[matches.boxes] + 1e-6
        drawn = chances.multinomial(self.crops, replacement=True)
        wanted = targets.boxes[matches.boxes[drawn]]
        choice, strength = torch.rand(2, self.crops, 1, device=wanted.device)
        noise = (
            JITTER * strength.sqrt() * torch.randn_like(wanted) * (wanted[:, 2:] - wanted[:, :2]).repeat(1, 2)
        )
        starts = torch.where(choice < FROM_PREDICTIONS, predicted[matches.patches[drawn]], wanted) + noise
        return self.refiner(scene, starts).loss(wanted) * targets.scores.max()

    def _detect(self, bag: Bag) -> Output:
        logits, dense_boxes, scene = self._read(bag, [False, True])
        probs = logits.sigmoid()
        if len(bag.boxes):  # the user's own proposals
            boxes = bag.boxes / bag.stride
        else:
            objectness = probs.amax(1)
            best = objectness.argsort(descending=True, stable=True)[:BEFORE_NMS]
            best = best[~(objectness[best] < KEEP * objectness.max())]  # NaN stays, to be reported
            best = best[nms(dense_boxes[best], objectness[best], NMS_IOU, self.candidates)]
            boxes = voted(dense_boxes[best], dense_boxes, objectness[None], VOTE_IOU)
        # A box takes each class's best probability among the patches that predict nearly that box.
        rows, patches = (iou(boxes, dense_boxes) > VOTE_IOU).nonzero().T
        scores = probs.new_zeros(boxes.shape[0], probs.shape[1])
        scores = scores.scatter_reduce(0, rows[:, None].expand(-1, probs.shape[1]), probs[patches], "amax")

        boxes, confidence = self._refined(scene, boxes, scores.amax(1))
        scores *= confidence[:, None] ** 3
        boxes = clipped(boxes, bag.feature_map.shape[1:])
        # The class maps are linear and overfit less, so they have a say in which class a box is.
        map_logits = self.object_maps(self.object_maps.patch_features(bag))
        which_class = box_means(map_logits[..., :-1], widened(boxes, -MIDDLE))[:, 0, 0].softmax(1)
        scores = (scores * scores.amax(1, keepdim=True)).sqrt() * which_class
        if self.contrast:
            scores *= (completeness(map_logits.softmax(2)[..., :-1], boxes, upright=0) + 0.01).sqrt()
        # A class with only weak boxes in an image is probably mistaken for the image's strongest class.
        best_of_class = scores.amax(0)
        scores = scores * (best_of_class / best_of_class.max().clamp(min=1e-12)).sqrt()
        return Output(_calibrated(_lower_nested(boxes, scores)), boxes=boxes * bag.stride)

    def _refined(self, scene: Scene, boxes: Tensor, objectness: Tensor) -> tuple[Tensor, Tensor]:
        """The `boxes` [N, 4] after the refiner, and its confidence [N]. Weak boxes get only one pass."""
        confidence, rows = torch.ones_like(objectness), torch.arange(boxes.shape[0], device=boxes.device)
        for _ in range(self.refine_passes):
            edges = self.refiner(scene, boxes[rows])
            boxes, confidence = (
                boxes.index_put([rows], edges.boxes()),
                confidence.index_put([rows], edges.confidence()),
            )
            rows = (~(objectness < REFINE_AGAIN * objectness.max())).nonzero()[:, 0]
        return boxes, confidence

    def class_probs(self, bag: Bag) -> Tensor:
        """[H, W, C] the class maps."""
        return self.object_maps.probabilities(self.object_maps.patch_features(bag))[0]

    def strips(self, bag: Bag) -> Tensor:
        """[4, N, 4] the strips of the bag's boxes, in pixels."""
        return strips(bag.boxes, bag.image_size)

    def explain(self, bag: Bag) -> Tensor:
        """[4, N, C] the contrast of the bag's boxes on each of geometry.SIDES."""
        return side_contrast(self.class_probs(bag), bag.boxes / bag.stride)


def _lower_nested(boxes: Tensor, scores: Tensor) -> Tensor:
    """`scores` [N, C], lowered for boxes [N, 4] that are a part of a better one, or a group around it."""
    inside = intersection(boxes, boxes) > NESTED * area(boxes)[:, None]
    rows, others = (inside | inside.T).nonzero().T
    best = scores.scatter_reduce(0, rows[:, None].expand(-1, scores.shape[1]), scores[others], "amax")
    return torch.where(best > scores, NESTED_FACTOR * scores, scores)


def _calibrated(products: Tensor) -> Tensor:
    """A product of several probabilities, which is small, as roughly the chance that its box is right."""
    odds = (products / EVEN_ODDS) ** STEEPNESS
    return odds / (1 + odds)
