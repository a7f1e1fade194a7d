"""From a feature map to one vector per proposal: ROIPool, fc6 and fc7."""

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling.poolers import ROIPooler
from torch import Tensor, nn

from .dense import Dense
from .pool_cpu import roi_pool_cpu


class BoxHead(nn.Module):
    def __init__(self, cfg: CfgNode, shape: ShapeSpec):
        super().__init__()
        node = cfg.MODEL.ROI_BOX_HEAD
        self.size, self.stride, self.auto = node.POOLER_RESOLUTION, shape.stride, node.POOLER_TYPE == "auto"
        kind = "ROIPool" if self.auto else node.POOLER_TYPE
        # Only its one kernel is kept, since the wrapper may wait for the GPU. That gets boxes in cells,
        # since the wrapper refuses a stride that is no power of 2.
        self.pooler = ROIPooler(self.size, (1.0,), node.POOLER_SAMPLING_RATIO, kind).level_poolers[0]
        inputs = [shape.channels * self.size**2] + [node.FC_DIM] * node.NUM_FC
        fcs = [Dense(width, node.FC_DIM) for width in inputs[:-1]]
        if not cfg.MODEL.BACKBONE.WEIGHTS:
            for fc in fcs:
                nn.init.kaiming_uniform_(fc.weight, nonlinearity="relu")
        self.fcs = nn.ModuleList(fcs)
        self.width = node.FC_DIM if fcs else 0

    def pool(self, feature_map: Tensor, boxes: Tensor) -> Tensor:
        """[K, H, W] and [N, 4] -> [N, size, size, K]."""
        if self.auto and feature_map.is_cpu:
            return roi_pool_cpu(feature_map, boxes, self.stride, self.size)
        rois = nn.functional.pad(boxes * (1 / self.stride), (1, 0))
        pooled = self.pooler(feature_map[None].float(), rois)  # it has no bf16
        return pooled.to(feature_map.dtype).permute(0, 2, 3, 1)

    def forward(self, feature_map: Tensor, boxes: Tensor) -> Tensor:
        """[K, H, W] and [N, 4] -> [N, width] in float32, computed in the map's precision."""
        if not self.fcs:
            return boxes[:, :0]
        x = self.pool(feature_map, boxes).flatten(1)
        for fc in self.fcs:
            x = fc(x)
        return x.float()
