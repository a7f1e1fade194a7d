"""From a feature map to one vector per proposal: RoI pooling, fc6 and fc7."""

import torch
from torch import Tensor, nn

from ..cpu.dense import Dense


class BoxHead(nn.Module):
    """Pools each box from the feature map, and passes it through fully connected layers.

    Args:
        channels: K, the depth of the feature map.
        stride: the feature map's, in pixels.
        pooler: takes a map [1, K, H, W] and RoIs [N, 5] at a spatial scale of 1, as torchvision's RoIPool
            does. It may be None when `num_fc` is 0.
        size: the side of the pooler's output.
        num_fc: the number of layers. With 0, nothing is pooled and the result has width 0.
        fc_dim: their width.
        rank: if above 0, a fixed basis first projects each pooled box to so many dimensions.
        cpu_kernel: on a CPU, use our faster ROIPool in place of `pooler`, which must then be a ROIPool too.
        from_scratch: initialise the layers for training without pretrained weights.
    """

    def __init__(
        self,
        channels: int,
        stride: int,
        pooler: nn.Module | None,
        size: int = 7,
        num_fc: int = 2,
        fc_dim: int = 4096,
        rank: int = 0,
        cpu_kernel: bool = False,
        from_scratch: bool = True,
    ):
        super().__init__()
        self.size, self.stride, self.pooler, self.cpu_kernel = size, stride, pooler, cpu_kernel
        pooled = channels * size**2
        self.basis = nn.Buffer(torch.randn(rank, pooled) / pooled**0.5) if rank else None
        inputs = [rank or pooled] + [fc_dim] * num_fc
        fcs = [Dense(width, fc_dim) for width in inputs[:-1]]
        if from_scratch:
            for fc in fcs:
                nn.init.kaiming_uniform_(fc.weight, nonlinearity="relu")
        self.fcs = nn.ModuleList(fcs)
        self.width = fc_dim if fcs else 0
        self._cast: tuple[tuple, Tensor] | None = None  # see _basis_as

    def pool(self, feature_map: Tensor, boxes: Tensor) -> Tensor:
        """[K, H, W] and [N, 4] -> [N, size, size, K]."""
        if self.cpu_kernel and feature_map.is_cpu:
            from ..cpu.roi_pool import roi_pool_cpu  # Numba is slow to import

            return roi_pool_cpu(feature_map, boxes, self.stride, self.size)
        assert self.pooler is not None, "a box head with layers needs a pooler"
        rois = nn.functional.pad(boxes * (1 / self.stride), (1, 0))
        pooled = self.pooler(feature_map[None].float(), rois)  # it has no bf16
        return pooled.to(feature_map.dtype).permute(0, 2, 3, 1)

    def roi_features(self, feature_map: Tensor, boxes: Tensor) -> Tensor:
        """[K, H, W] and [N, 4] -> the input of fc6, [N, rank] or [N, size * size * K]."""
        x = self.pool(feature_map, boxes).flatten(1)
        return x if self.basis is None else x @ self._basis_as(x.dtype).T

    def _basis_as(self, dtype: torch.dtype) -> Tensor:
        """The cast is kept until the basis changes, since on a CPU it takes longer than the product."""
        basis = self.basis
        assert basis is not None
        if (
            not basis.is_cpu
            or basis.dtype == dtype
            or torch.is_inference_mode_enabled()
            or basis.is_inference()
        ):
            return basis.to(dtype)
        key = (basis.data_ptr(), basis._version, dtype)
        if self._cast is None or self._cast[0] != key:
            self._cast = key, basis.to(dtype)
        return self._cast[1]

    def forward(self, feature_map: Tensor, boxes: Tensor, roi_features: Tensor | None = None) -> Tensor:
        """[N, width] in float32, computed in the map's precision, from cached `roi_features` if given."""
        if not (self.fcs and len(boxes)):
            return boxes.new_zeros(len(boxes), self.width)
        x = self.roi_features(feature_map, boxes) if roi_features is None else roi_features
        for i, fc in enumerate(self.fcs):
            x = fc(x, reuse=i == 0)
        return x.float()
