"""The meta-architecture: the core detector behind Detectron2's config, input dicts and `Instances`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, get_cfg
from detectron2.modeling import BACKBONE_REGISTRY, META_ARCH_REGISTRY, detector_postprocess
from detectron2.modeling import build_backbone as build_detectron2_backbone
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn

from cpe_core.models.backbone import MapBackbone
from cpe_core.models.detector import DetectionModel
from cpe_core.models.sample import Sample, View
from cpe_core.parts import Head
from cpe_core.state import stateful_components

from ..builders.backbone import backbone_names, build_backbone
from ..builders.model import model_arguments
from ..builders.pretrained import fetch_weights, load_pretrained
from ..utils.errors import InputError
from .backbones import rename_for

IMAGENET_RGB = ([123.675, 116.28, 103.53], [58.395, 57.12, 57.375])


@META_ARCH_REGISTRY.register()
class WeakDetector(DetectionModel):
    """A detector that trains on image tags, for our engine and for Detectron2's own tools.

    It takes Detectron2's list of dicts, each with:

    - "image": [3, H, W] from 0 to 255, in INPUT.FORMAT.
    - "proposals": Instances with `proposal_boxes`, in that image's pixels.
    - "instances", in training: only `gt_classes` is read, as the image's tags.
    - "height" and "width", optionally: the size at which to give the detections.

    It returns a dict of losses in training, and otherwise [{"instances": Instances}]. It also takes Samples,
    as its base class does.

    Args:
        cfg: from `load_config`, or Detectron2's after `add_wsod_config`. With the latter, the model has
            MODEL.ROI_HEADS.NUM_CLASSES classes, and a MapBackbone loads MODEL.BACKBONE.WEIGHTS here
            unless MODEL.WEIGHTS is set.
    """

    def __init__(self, cfg: CfgNode):
        our_engine = "RUN_FORMAT" in cfg
        if not our_engine and cfg.INPUT.FORMAT not in ("BGR", "RGB"):
            raise InputError(f"INPUT.FORMAT is {cfg.INPUT.FORMAT}, and must be BGR or RGB")
        backbone, channels, stride = _backbone(cfg)
        arguments = model_arguments(cfg, backbone, channels, stride, _pooler(cfg))
        bgr_input = not our_engine and cfg.INPUT.FORMAT == "BGR"
        super().__init__(**arguments | (_for_bgr_input(cfg, backbone) if bgr_input else {}))
        self.bgr_input, self.max_iter = bgr_input, cfg.SOLVER.MAX_ITER
        loads_backbone = not our_engine and isinstance(backbone, MapBackbone) and not cfg.MODEL.WEIGHTS
        if loads_backbone and (path := fetch_weights(cfg)):
            load_pretrained(self, path)

    def split_pretrained(
        self, tensors: dict[str, Tensor]
    ) -> tuple[dict[str, Tensor], dict[str, Tensor] | None]:
        if isinstance(self.backbone, MapBackbone):
            return super().split_pretrained(tensors)
        return rename_for(self.backbone, tensors), None

    def forward(self, inputs: Sequence[Any]) -> Any:
        if isinstance(inputs[0], Sample):
            return super().forward(inputs)
        samples = [self.to_sample(each) for each in inputs]
        if self.training:
            return self._losses(samples)
        outputs = []
        for each, sample in zip(inputs, samples, strict=True):
            size, (boxes, scores, classes) = sample.views[0].original, self.detect(sample)[0]
            instances = Instances(size, pred_boxes=Boxes(boxes), scores=scores, pred_classes=classes)
            height, width = each.get("height", size[0]), each.get("width", size[1])
            outputs.append({"instances": detector_postprocess(instances, height, width)})
        return outputs

    def to_sample(self, inputs: dict[str, Any]) -> Sample:
        """One of Detectron2's input dicts as a Sample, whose original size is that of its "image"."""
        image, name = inputs["image"], inputs.get("file_name", "the image")
        size = (image.shape[1], image.shape[2])
        view = View.of(size, max(size), flip=False, multiple=self.size_divisibility)
        if view.size != size:
            image = F.interpolate(image[None].float(), view.size, mode="bilinear")[0]
        if image.is_floating_point():
            image = image.round().clamp(0, 255).to(torch.uint8)
        image = (image.flip(0) if self.bgr_input else image).permute(1, 2, 0)
        if not self.head.needs_proposals:
            proposals = torch.zeros(0, 4)
        elif "proposals" in inputs:
            proposals = inputs["proposals"].proposal_boxes.tensor
        else:
            raise InputError(
                f"{name} has no proposals. Set MODEL.LOAD_PROPOSALS True, and DATASETS.PROPOSAL_FILES_TRAIN "
                "and DATASETS.PROPOSAL_FILES_TEST to the files that `cpe proposals` writes"
            )
        sample = Sample(name, [view], proposals, [image])
        if self.training:
            sample.tags = inputs["instances"].gt_classes.unique()
            sample.image_id = str(inputs.get("image_id", name))
            sample.iteration, sample.max_iter = _iteration(), self.max_iter
            if self.needs_second_view:  # Detectron2's mapper gives one size, so it is the mirror image
                sample.views.append(replace(view, flip=True))
                sample.images.append(image.flip(1))
        return sample

    def _losses(self, samples: list[Sample]) -> Any:
        if self.head.needs_teacher or type(self.head).prepare is not Head.prepare:
            raise InputError(
                f"the {type(self.head).__name__} head needs a teacher or a pass over the data before its "
                "first iteration, which Detectron2's trainers do not give it. Train it with `cpe train`"
            )
        if stateful := stateful_components(self):
            raise InputError(
                f"{type(next(iter(stateful.values()))).__name__} has an after_step, which Detectron2's "
                "trainers do not call. Train it with `cpe train`"
            )
        # An image without proposals has nothing to learn from.
        if usable := [sample for sample in samples if len(sample.proposals) or not self.head.needs_proposals]:
            return super().forward(usable)
        return {"loss_image": sum(0 * weight.sum() for weight in self.parameters() if weight.requires_grad)}


def _iteration() -> int:
    """That of Detectron2's trainer, or 0 outside one."""
    with suppress(AssertionError):
        return get_event_storage().iter
    return 0


def _backbone(cfg: CfgNode) -> tuple[nn.Module, int, int]:
    """The backbone, with the channels and the stride of its feature map."""
    name = cfg.MODEL.BACKBONE.NAME
    if name in backbone_names() and name not in BACKBONE_REGISTRY:
        ours = build_backbone(cfg)
        return ours, ours.channels, ours.stride
    backbone = build_detectron2_backbone(cfg)
    shapes = backbone.output_shape()
    if len(shapes) != 1:
        raise InputError(
            f"{name} gives the feature maps {', '.join(shapes)}, and the detector reads exactly one"
        )
    (shape,) = shapes.values()
    return backbone, shape.channels, shape.stride


def _pooler(cfg: CfgNode) -> nn.Module:
    """ROIPooler's one kernel, at a spatial scale of 1.

    The wrapper around it may wait for the GPU, and refuses a stride that is no power of 2.
    """
    node = cfg.MODEL.ROI_BOX_HEAD
    kind = "ROIPool" if node.POOLER_TYPE == "auto" else node.POOLER_TYPE
    return ROIPooler(node.POOLER_RESOLUTION, (1.0,), node.POOLER_SAMPLING_RATIO, kind).level_poolers[0]


def _for_bgr_input(cfg: CfgNode, backbone: nn.Module) -> dict[str, Any]:
    """The model's arguments that change when images, PIXEL_MEAN and PIXEL_STD are in BGR order."""
    if not isinstance(backbone, MapBackbone):  # Detectron2's backbones take INPUT.FORMAT, and ours RGB
        return {"bgr": True}
    given, stock = ([list(node.PIXEL_MEAN), list(node.PIXEL_STD)] for node in (cfg.MODEL, get_cfg().MODEL))
    # Detectron2's default statistics are those of its Caffe models, which would spoil our VGG's weights.
    from_config = IMAGENET_RGB if given == stock else [values[::-1] for values in given]
    mean, std = backbone.pixel_statistics or from_config
    return {"pixel_mean": mean, "pixel_std": std}
