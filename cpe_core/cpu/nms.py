"""NMS that stops at a limit. On the CPU it does without torchvision, which takes a second to import."""

import numpy as np
import torch
from torch import Tensor


def nms(boxes: Tensor, scores: Tensor, iou: float, limit: int) -> Tensor:
    """`torchvision.ops.nms(boxes, scores, iou)[:limit]`: the rows of `boxes` [N, 4] to keep, best first."""
    if not boxes.is_cpu or torch.jit.is_tracing():
        from torchvision import ops

        return ops.nms(boxes, scores, iou)[:limit]
    order = scores.argsort(descending=True, stable=True)
    low, high = boxes.detach()[order].T.contiguous().view(2, 2, len(order)).numpy()
    areas, alive = (high - low).prod(0), np.ones(len(order), bool)
    kept: list[np.intp] = []
    with np.errstate(all="ignore"):  # boxes without area suppress nothing
        while len(kept) < limit and alive.any():
            kept.append(best := alive.argmax())
            sides = np.maximum(np.minimum(high, high[:, best, None]) - np.maximum(low, low[:, best, None]), 0)
            shared = sides[0] * sides[1]
            alive[shared / (areas[best] + areas - shared) > np.float64(iou)] = alive[best] = False
    return order[np.array(kept, np.int64)]
