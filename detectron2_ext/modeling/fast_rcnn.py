"""Fast R-CNN (Girshick, 2015) as a head that learns from a teacher's pseudo boxes."""

import torch
from detectron2.layers import ShapeSpec
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.modeling.matcher import Matcher
from detectron2.modeling.roi_heads import FastRCNNOutputLayers
from detectron2.modeling.sampling import subsample_labels
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage
from torch import Tensor

from cpe_core.assignment import Seeds
from cpe_core.geometry import iou
from cpe_core.parts import Bag, Head, Output, Sizes, register

IGNORED = -1


@register
class FastRCNN(Head):
    """Detectron2's layers, matching, sampling and losses. The detector keeps the views and the NMS.

    An object that the teacher missed must not be learned as background. So in a tagged image, only
    proposals that overlap a pseudo box by `ignore_iou` or more are used.

    Args:
        sizes: the number of classes and the width of the proposals' features.
        foreground_iou: a proposal that overlaps a pseudo box by this much gets its class.
        ignore_iou: see above.
        samples: the proposals of an image that enter the loss.
        foreground_share: the largest fraction of them that is foreground.
    """

    needs_teacher = True

    def __init__(
        self,
        sizes: Sizes,
        *,
        foreground_iou: float = 0.5,
        ignore_iou: float = 0.1,
        samples: int = 512,
        foreground_share: float = 0.25,
    ):
        super().__init__()
        if not sizes.features:
            raise ValueError("Fast R-CNN needs proposal features: set MODEL.ROI_BOX_HEAD.NUM_FC above 0")
        if not 0 <= ignore_iou < foreground_iou <= 1:
            raise ValueError("Fast R-CNN needs 0 <= IGNORE_IOU < FOREGROUND_IOU <= 1")
        if not 1 <= samples * foreground_share <= samples:
            raise ValueError("FOREGROUND_SHARE must be at most 1, and leave room for one of the SAMPLES")
        self.background, self.sampling = sizes.classes, (samples, foreground_share)
        self.matcher = (
            Matcher([ignore_iou, foreground_iou], [IGNORED, 0, 1])
            if ignore_iou
            else Matcher([foreground_iou], [0, 1])
        )
        self.predictor = FastRCNNOutputLayers(
            ShapeSpec(channels=sizes.features),
            box2box_transform=Box2BoxTransform(weights=(10.0, 10.0, 5.0, 5.0)),
            num_classes=sizes.classes,
            cls_agnostic_bbox_reg=True,  # a head gives one box a proposal
        )

    def match(self, bag: Bag, pseudo: Seeds) -> tuple[Tensor, Tensor]:
        """Each proposal's class [N], which may be background or IGNORED, and its pseudo box [N, 4]."""
        if not len(pseudo.boxes):
            label = IGNORED if len(bag.tags) else self.background
            return pseudo.classes.new_full((len(bag.boxes),), label), bag.boxes
        nearest, kinds = self.matcher(iou(pseudo.boxes, bag.boxes))
        classes = torch.where(kinds == 1, pseudo.classes[nearest], self.background)
        return classes.masked_fill(kinds == IGNORED, IGNORED), pseudo.boxes[nearest]

    def forward(self, bag: Bag) -> Output:
        logits, deltas = self.predictor(bag.features)
        scores = logits.detach().softmax(1)[:, :-1]
        if bag.labels is None:
            return Output(scores, boxes=self.predictor.box2box_transform.apply_deltas(deltas, bag.boxes))

        assert bag.pseudo_boxes is not None, "Fast R-CNN trains only with a teacher"
        classes, target_boxes = self.match(bag, bag.pseudo_boxes)
        rows = torch.cat(subsample_labels(classes, *self.sampling, self.background))
        sampled = Instances(
            bag.image_size,
            proposal_boxes=Boxes(bag.boxes[rows]),
            gt_boxes=Boxes(target_boxes[rows]),
            gt_classes=classes[rows],
        )
        with EventStorage():  # the layers log to one, and a head must also run outside a trainer
            losses = self.predictor.losses((logits[rows], deltas[rows]), [sampled])
        return Output(scores, losses, seeds=bag.pseudo_boxes)
