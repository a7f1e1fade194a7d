"""The whole model: a backbone, a box head, a method's head, and postprocessing."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..assignment import Seeds
from ..parts import Bag, Head, Losses, Output
from ..state import needs_second_view
from .backbone import FrozenSplit
from .box_head import BoxHead
from .postprocess import Postprocess, ScoredBoxes
from .sample import Sample
from .vgg import DilatedVGG


class DetectionModel(nn.Module):
    """A weakly supervised detector: Samples in; losses out in training, and detections at test time.

    Images go through one at a time, so a result never depends on padding or on the rest of the batch.

    Args:
        backbone: a MapBackbone, or any module that gives a dict of one feature map.
        box_head: makes Bag.features. It also knows the feature map's stride.
        head: the method.
        channels: the depth of the feature map, without saliency.
        classes: the class names.
        category_ids: each class's `category_id` in saved results.
        pixel_mean, pixel_std: of each input channel of the backbone, from 0 to 255.
        bgr: the backbone takes its channels as BGR. Samples are always RGB.
        dtype: the precision of the backbone and the box head. Parameters and heads are always float32.
        postprocess: which detections are kept.
    """

    def __init__(
        self,
        backbone: nn.Module,
        box_head: BoxHead,
        head: Head,
        *,
        channels: int,
        classes: Sequence[str],
        category_ids: Sequence[int] = (),
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
        bgr: bool = False,
        dtype: torch.dtype = torch.float32,
        postprocess: Postprocess | None = None,
    ):
        super().__init__()
        self.backbone: Any = backbone.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.box_head, self.head = box_head, head
        self.classes, self.category_ids = tuple(classes), tuple(category_ids)
        self.channels, self.stride, self.bgr, self.dtype = channels, box_head.stride, bgr, dtype
        self.size_divisibility: int = max(getattr(backbone, "size_divisibility", 1), 1)
        self.has_saliency: bool = getattr(backbone, "has_saliency", False)
        trains = any(parameter.requires_grad for parameter in backbone.parameters())
        self.frozen = not trains and getattr(backbone, "cacheable", True)  # its feature maps may be cached
        self.needs_second_view = needs_second_view(head)
        self.pixel_mean = nn.Buffer(torch.tensor(pixel_mean, dtype=torch.float32), persistent=False)
        self.pixel_std = nn.Buffer(torch.tensor(pixel_std, dtype=torch.float32), persistent=False)
        self.postprocess = postprocess or Postprocess()

    @property
    def device(self) -> torch.device:
        return self.pixel_mean.device

    @property
    def frozen_split(self) -> FrozenSplit | None:
        """Of a backbone that trains, if the output of its frozen first layers may be cached."""
        splits = isinstance(self.backbone, DilatedVGG) and self.backbone.cacheable
        return self.backbone.split_frozen() if splits else None

    def split_pretrained(
        self, tensors: dict[str, Tensor]
    ) -> tuple[dict[str, Tensor], dict[str, Tensor] | None]:
        """See MapBackbone.split_pretrained."""
        return self.backbone.split_pretrained(tensors)

    def to_device(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, non_blocking=self.device.type == "cuda")

    def feature_maps(self, images: Tensor) -> Tensor:
        """uint8 RGB [B, H, W, 3] -> the backbone's output [B, K, H / stride, W / stride], channels last.

        A frozen backbone's output has 16 bits, as in the cache, so that the cache changes no result.
        """
        (output,) = self._run(self.backbone, self._normalised(images)).values()
        return output.to(torch.float16 if self.frozen and self.dtype == torch.float32 else self.dtype)

    def feature_map(self, image: Tensor) -> Tensor:
        """`feature_maps` for one image: [H, W, 3] -> [K, H / stride, W / stride]."""
        return self.feature_maps(image[None])[0]

    def frozen_map(self, image: Tensor) -> Tensor:
        """What the cache holds of an image: its `feature_map` or, with a `frozen_split`, an earlier map."""
        if (split := self.frozen_split) is None:
            return self.feature_map(image)
        return self._run(split.frozen, self._normalised(image[None]))[0]

    def _finish_map(self, frozen_map: Tensor) -> Tensor:
        """The image's `feature_map`, from its `frozen_map`."""
        if (split := self.frozen_split) is None:
            return frozen_map
        return self._run(split.trainable, self.to_device(frozen_map)[None])[0]

    def _normalised(self, images: Tensor) -> Tensor:
        """uint8 RGB [B, H, W, 3] -> the backbone's input [B, 3, H, W]."""
        images = self.to_device(images.flip(3) if self.bgr else images)
        return ((images - self.pixel_mean) / self.pixel_std).permute(0, 3, 1, 2)

    def _run(self, layers: nn.Module, inputs: Tensor) -> Any:
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            return layers(inputs)

    def split_saliency(self, output: Tensor) -> tuple[Tensor, Tensor | None]:
        """A result of `feature_map`, fresh or cached, as features [K, H, W] and saliency [H, W] or None."""
        output = self.to_device(output).to(self.dtype)
        return (output[:-1], output[-1].float()) if self.has_saliency else (output, None)

    def bag(self, sample: Sample, index: int = 0) -> Bag:
        """One view of a sample, as the head sees it."""
        view = sample.views[index]
        if sample.feature_maps:
            output = self._finish_map(sample.feature_maps[index])
        else:
            output = self.feature_map(sample.images[index])
        feature_map, saliency = self.split_saliency(output)
        boxes = view.from_original(self.to_device(sample.proposals))
        roi_features = (
            self.to_device(sample.roi_features[index]) if index < len(sample.roi_features) else None
        )
        features = self.box_head(feature_map, boxes, roi_features)
        bag = Bag(boxes, features, feature_map, self.stride, view.size, None, saliency, flipped=view.flip)
        bag.image_id, bag.file_name = sample.image_id, sample.file_name
        bag.iteration, bag.max_iter, bag.records = sample.iteration, sample.max_iter, sample.records
        if self.head.needs_image:
            bag.image = self.to_device(sample.images[index])
        if sample.tags is not None:
            bag.tags = self.to_device(sample.tags)  # working them out from the labels would wait for the GPU
            bag.labels = boxes.new_zeros(len(self.classes)).index_fill_(0, bag.tags, 1.0)
        if sample.pseudo_boxes is not None:
            pseudo_boxes, classes, scores = map(self.to_device, sample.pseudo_boxes)
            bag.pseudo_boxes = Seeds(view.from_original(pseudo_boxes), classes, scores)
            bag.fully_boxed = sample.fully_boxed
        return bag

    def run_head(self, sample: Sample, index: int = 0) -> Output:
        """The head's output for one view, in that view's pixels. It has losses if the sample has tags."""
        bag = self.bag(sample, index)
        if self.needs_second_view and sample.tags is not None:
            bag.second = self.bag(sample, 1)
        return self.head(bag)

    @torch.no_grad()
    def score(self, sample: Sample) -> tuple[Tensor, Tensor]:
        """Boxes [N, 4] in original pixels and their scores [N, C], over all views.

        The views share their proposals, so their results are averaged. Those of a head that finds its own
        boxes are concatenated.
        """
        proposals = self.to_device(sample.proposals)
        if self.head.needs_proposals and not len(proposals):
            return proposals, proposals.new_zeros(0, len(self.classes))
        scores, boxes = [], []
        for index, view in enumerate(sample.views):
            output = self.run_head(sample, index)
            scores.append(output.scores)
            if output.boxes is not None:
                boxes.append(view.to_original(output.boxes))
        if not self.head.needs_proposals:
            return torch.cat(boxes), torch.cat(scores)
        return torch.stack(boxes).mean(0) if boxes else proposals, torch.stack(scores).mean(0)

    def detect(self, sample: Sample) -> tuple[ScoredBoxes, ScoredBoxes]:
        """The detections, and each class's best box whatever its score, in original pixels."""
        size, (boxes, scores) = sample.views[0].original, self.score(sample)
        if not scores.isfinite().all():
            raise FloatingPointError(f"{sample.file_name}: the model's scores are not finite")
        return (
            self.postprocess.select(size, boxes, scores),
            self.postprocess.best_of_each_class(size, boxes, scores),
        )

    def forward(self, samples: Sequence[Sample]) -> Losses | list[ScoredBoxes]:
        """In training, each loss's mean over the samples. Otherwise each sample's detections."""
        if not self.training:
            return [self.detect(sample)[0] for sample in samples]
        per_image = [self.run_head(sample).losses for sample in samples]
        names = dict.fromkeys(name for losses in per_image for name in losses)
        return {
            name: torch.stack([losses[name] for losses in per_image if name in losses]).sum() / len(samples)
            for name in names
        }
