"""What the detector needs of a backbone, beyond Detectron2's interface."""

from detectron2.layers import ShapeSpec
from detectron2.modeling import Backbone
from torch import Tensor, nn

from ..utils.errors import InputError, join_truncated


class MapBackbone(Backbone):
    """Gives one feature map, named "map"."""

    has_saliency = False  # True when the map has one more channel, for Bag.saliency
    pixel_statistics: tuple[list[float], ...] = ()  # its own mean and deviation, in place of the config's

    def __init__(self) -> None:
        super().__init__()
        self.channels = self.stride = 0

    def output_shape(self) -> dict[str, ShapeSpec]:
        return {"map": ShapeSpec(channels=self.channels, stride=self.stride)}

    def load_pretrained(self, path: str) -> dict[str, Tensor] | None:
        """Load a classification model's weights, and return its fc layers for BoxHead if its kind has any."""
        raise NotImplementedError


def load_exactly(module: nn.Module, tensors: dict, path: str) -> None:
    """Load every tensor of `module` or fail. Detectron2's checkpointer would skip those that do not fit."""
    own = module.state_dict()
    shapes = {name: tuple(getattr(tensor, "shape", ())) for name, tensor in tensors.items()}
    problems = {
        "missing": [name for name in own if name not in tensors],
        "of another shape": [
            f"{name} {shapes[name]} for {tuple(tensor.shape)}"
            for name, tensor in own.items()
            if name in tensors and shapes[name] != tensor.shape
        ],
        "unused": [name for name in tensors if name not in own],
    }
    if found := [f"{kind}: {join_truncated(names)}" for kind, names in problems.items() if names]:
        raise InputError(f"{path} does not fit the model. " + "; ".join(found))
    module.load_state_dict(tensors)
