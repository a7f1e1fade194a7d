"""The meta-architecture: backbone, box head, and the head that the config names."""

from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY, build_backbone
from torch import Tensor, nn

from cpe_core.assignment import Seeds
from cpe_core.parts import Bag, Losses, Output, Sizes

from ..data.map_cache import MapCache
from ..data.views import View
from .assembly import build_head
from .box_head import BoxHead
from .hardware import device_of, dtype_of
from .selection import best_of_each_class, select

type Sample = dict[str, Any]  # see data.mapper.Mapper


@META_ARCH_REGISTRY.register()
class WeakDetector(nn.Module):
    """`list[dict]` in; losses out in training, and `Instances` at test time.

    Images go through one at a time, so a result never depends on padding or on the rest of the batch.
    """

    def __init__(self, cfg: CfgNode):
        super().__init__()
        self.classes: tuple[str, ...] = cfg.DATASETS.CLASSES
        self.category_ids: tuple[int, ...] = cfg.DATASETS.CATEGORY_IDS
        self.dtype = dtype_of(cfg)
        self.backbone = build_backbone(cfg).to(memory_format=torch.channels_last)
        self.frozen = not any(parameter.requires_grad for parameter in self.backbone.parameters())
        self.cache: MapCache | None = None  # see engine.maps
        self.code_cache: MapCache | None = None
        self.pseudo_boxes: dict[str, Seeds] = {}  # see engine.teacher
        mean, std = self.backbone.pixel_statistics or (cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD)
        self.pixel_mean = nn.Buffer(torch.tensor(mean), persistent=False)
        self.pixel_std = nn.Buffer(torch.tensor(std), persistent=False)
        (shape,) = self.backbone.output_shape().values()
        self.stride: int = shape.stride
        self.box_head = BoxHead(cfg, shape)
        self.head = build_head(cfg, Sizes(len(self.classes), self.box_head.width, shape.channels))
        roi = cfg.MODEL.ROI_HEADS
        self.cuts = (roi.SCORE_THRESH_TEST, roi.NMS_THRESH_TEST, cfg.TEST.DETECTIONS_PER_IMAGE)
        self.vote: float = cfg.TEST.VOTE_IOU
        self.seeds: Seeds | None = None  # the pseudo boxes of the last training image, in its view

    @property
    def device(self) -> torch.device:
        return self.pixel_mean.device

    def load_pretrained(self, path: str) -> None:
        if (layers := self.backbone.load_pretrained(path)) is not None:
            self.box_head.load_pretrained(layers, path)

    def put(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, non_blocking=self.device.type == "cuda")

    def feature_map(self, image: Tensor) -> Tensor:
        """uint8 [H, W, 3] -> [K, H / stride, W / stride], with channels innermost in memory.

        A frozen backbone's map has 16 bits, as in the cache, so that the cache changes no result.
        """
        pixels = ((self.put(image) - self.pixel_mean) / self.pixel_std)[None].permute(0, 3, 1, 2)
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            (maps,) = self.backbone(pixels).values()
        return maps[0].to(torch.float16 if self.frozen and self.dtype == torch.float32 else self.dtype)

    def map_and_saliency(self, source: Tensor) -> tuple[Tensor, Tensor | None]:
        """[K, H, W] and, if the backbone gives one, [H, W], from an image or from its cached map."""
        found = (self.put(source) if source.is_floating_point() else self.feature_map(source)).to(self.dtype)
        return (found[:-1], found[-1].float()) if self.backbone.has_saliency else (found, None)

    def bag(self, sample: Sample, index: int = 0) -> Bag:
        """One view of a sample, as the head sees it."""
        view: View = sample["views"][index]
        feature_map, saliency = self.map_and_saliency(sample["images"][index])
        boxes = view.from_original(self.put(sample["proposals"]))
        codes = self.put(sample["codes"][index]) if sample.get("codes") else None
        features = self.box_head(feature_map, boxes, codes)
        bag = Bag(boxes, features, feature_map, self.stride, view.size, None, saliency)
        if "tags" in sample:
            bag.tags = self.put(sample["tags"])  # working them out from the labels would wait for the GPU
            bag.labels = boxes.new_zeros(len(self.classes)).index_fill_(0, bag.tags, 1.0)
            if self.pseudo_boxes:
                taught, classes, scores = map(self.put, self.pseudo_boxes[sample["file_name"]])
                bag.pseudo_boxes = Seeds(view.from_original(taught), classes, scores)
        return bag

    def losses(self, sample: Sample) -> Losses:
        output: Output = self.head(self.bag(sample))
        self.seeds = output.seeds
        return output.losses

    @torch.no_grad()
    def score(self, sample: Sample) -> tuple[Tensor, Tensor]:
        """Boxes [N, 4] in original pixels and scores [N, C]: the same rows in each view, averaged."""
        proposals = self.put(sample["proposals"])
        if not len(proposals):
            return proposals, proposals.new_zeros(0, len(self.classes))
        scores, moved = [], []
        for index, view in enumerate(sample["views"]):
            output: Output = self.head(self.bag(sample, index))
            scores.append(output.scores)
            if output.boxes is not None:
                moved.append(view.to_original(output.boxes))
        return torch.stack(moved).mean(0) if moved else proposals, torch.stack(scores).mean(0)

    def detect(self, sample: Sample) -> dict[str, Any]:
        """ "instances" are the detections, and "best" holds each class's best box whatever its score."""
        size, (boxes, scores) = sample["views"][0].original, self.score(sample)
        if not scores.isfinite().all():
            raise FloatingPointError(f"{sample['file_name']}: the model's scores are not finite")
        return {
            "instances": select(size, boxes, scores, *self.cuts, self.vote),
            "best": best_of_each_class(size, boxes, scores, self.vote),
        }

    def forward(self, samples: list[Sample]) -> Losses | list[dict[str, Any]]:
        if not self.training:
            return [self.detect(sample) for sample in samples]
        each = [self.losses(sample) for sample in samples]
        if len(each) == 1:
            return each[0]
        names = dict.fromkeys(name for losses in each for name in losses)
        return {
            n: torch.stack([losses[n] for losses in each if n in losses]).sum() / len(each) for n in names
        }


def build_model(cfg: CfgNode) -> WeakDetector:
    """The model with fresh weights that depend on the seed alone, on its device."""
    torch.default_generator.manual_seed(cfg.SEED)  # torch.manual_seed would seed the caller's GPUs too
    return META_ARCH_REGISTRY.get(cfg.MODEL.META_ARCHITECTURE)(cfg).to(device_of(cfg))
