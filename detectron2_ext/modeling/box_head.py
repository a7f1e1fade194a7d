"""From a feature map to one vector per proposal: ROIPool, fc6 and fc7."""

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling.poolers import ROIPooler
from torch import Tensor, nn

from ..utils.errors import InputError
from .backbone import load_exactly
from .dense import Dense
from .pool_cpu import roi_pool_cpu
from .shrink import shrink_once


class BoxHead(nn.Module):
    """With a RANK, a fixed basis first cuts each pooled box down to a code of that many numbers."""

    def __init__(self, cfg: CfgNode, shape: ShapeSpec):
        super().__init__()
        node = cfg.MODEL.ROI_BOX_HEAD
        self.size, self.stride, self.auto = node.POOLER_RESOLUTION, shape.stride, node.POOLER_TYPE == "auto"
        kind = "ROIPool" if self.auto else node.POOLER_TYPE
        # Only its one kernel is kept, since the wrapper may wait for the GPU. That gets boxes in cells,
        # since the wrapper refuses a stride that is no power of 2.
        self.pooler = ROIPooler(self.size, (1.0,), node.POOLER_SAMPLING_RATIO, kind).level_poolers[0]
        pooled = shape.channels * self.size**2
        self.basis = nn.Buffer(torch.randn(node.RANK, pooled) / pooled**0.5) if node.RANK else None
        inputs = [node.RANK or pooled] + [node.FC_DIM] * node.NUM_FC
        fcs = [Dense(width, node.FC_DIM) for width in inputs[:-1]]
        if not cfg.MODEL.BACKBONE.WEIGHTS:
            for fc in fcs:
                nn.init.kaiming_uniform_(fc.weight, nonlinearity="relu")
        self.fcs = nn.ModuleList(fcs)
        self.width = node.FC_DIM if fcs else 0

    def load_pretrained(self, weights: dict[str, Tensor], path: str) -> None:
        """Take a classifier's whole layers, named "fcs.0.weight" and so on. With a RANK they are shrunk."""
        weights = {name: x for name, x in weights.items() if int(name.split(".")[1]) < len(self.fcs)}
        if self.basis is not None and weights:
            if max(len(self.basis), self.width) > (units := len(weights["fcs.0.weight"])):
                raise InputError(f"{path}: fc6 has {units} units, so RANK and FC_DIM cannot be larger")
            weights = shrink_once(weights, len(self.basis), self.width)
        load_exactly(self, weights, path)

    def pool(self, feature_map: Tensor, boxes: Tensor) -> Tensor:
        """[K, H, W] and [N, 4] -> [N, size, size, K]."""
        if self.auto and feature_map.is_cpu:
            return roi_pool_cpu(feature_map, boxes, self.stride, self.size)
        rois = nn.functional.pad(boxes * (1 / self.stride), (1, 0))
        pooled = self.pooler(feature_map[None].float(), rois)  # it has no bf16
        return pooled.to(feature_map.dtype).permute(0, 2, 3, 1)

    def encode(self, feature_map: Tensor, boxes: Tensor) -> Tensor:
        """[K, H, W] and [N, 4] -> what fc6 reads, [N, rank] or [N, size * size * K]."""
        x = self.pool(feature_map, boxes).flatten(1)
        return x if self.basis is None else x @ self.basis.to(x.dtype).T

    def forward(self, feature_map: Tensor, boxes: Tensor, codes: Tensor | None = None) -> Tensor:
        """[N, width] in float32, computed in the map's precision. `codes` stand in for `encode`."""
        if not self.fcs:
            return boxes[:, :0]
        x = self.encode(feature_map, boxes) if codes is None else codes
        for i, fc in enumerate(self.fcs):
            x = fc(x, reuse=i == 0)
        return x.float()
