"""What the trainer relies on in a Miner, a ScorePlugin or a Head, checked on small random bags."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from .assignment import Seeds, Targets
from .methods.mil import MIL
from .methods.oicr import OICR
from .options import create, defaults
from .parts import Bag, Head, Losses, Miner, Output, ScorePlugin, Sizes

SIZES = Sizes(classes=4, features=16, channels=32)
HEIGHT, WIDTH, STRIDE = 96, 128, 8
# A case's name: its number of proposals, its tags (None at test time), and its map's precision
CASES = {
    "in training": (30, (0, 2), torch.float32),
    "in training with one proposal": (1, (0, 2), torch.float32),
    "in training with two proposals and every tag": (2, (0, 1, 2, 3), torch.float32),
    "in training with no tags": (30, (), torch.float32),
    "in training with a bf16 feature map": (30, (3,), torch.bfloat16),
    "at test time, without labels": (30, None, torch.float32),
    "at test time with one proposal": (1, None, torch.float32),
}


class ContractError(AssertionError):
    """A component breaks the contract. The message names the component, the case and the fault."""


def check_part(part_class: type[nn.Module], **options: Any) -> None:
    """Raise ContractError unless the component, built with `options`, trains and tests in all CASES."""
    name = part_class.__name__
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        with _case(name, "when built"):
            component = _build(part_class, options)
        if isinstance(component, Head):
            with _case(name, "in prepare"), torch.no_grad():
                bags = (_bag(component, *case) for case in CASES.values() if case[1] is not None)
                component.prepare(bags)
        for description, case in CASES.items():
            bag = _bag(component, *case)
            with _case(name, description), torch.set_grad_enabled(bag.labels is not None):
                _run(component.train(bag.labels is not None), bag)


@contextmanager
def _case(name: str, description: str) -> Iterator[None]:
    try:
        yield
    except ContractError as error:
        raise ContractError(f"{name}, {description}: {error}") from None
    except Exception as error:
        raise ContractError(f"{name}, {description}: it raised {error!r}") from error


def _require(condition: Any, fault: str) -> None:
    if not condition:
        raise ContractError(fault)


def _build(part_class: type[nn.Module], options: dict[str, Any]) -> nn.Module:
    _require(issubclass(part_class, Miner | ScorePlugin | Head), "it is not a Miner, a ScorePlugin or a Head")
    known = defaults(part_class)
    for option in options:
        _require(option in known, f"it has no option {option}; its keyword-only arguments are {list(known)}")
    return create(part_class, options, sizes=lambda: SIZES, miner=OICR, plugins=list)


def _bag(component: nn.Module, count: int, tags: tuple[int, ...] | None, dtype: torch.dtype) -> Bag:
    frame = torch.tensor([WIDTH, HEIGHT])
    sides = STRIDE + torch.rand(count, 2) * (frame - STRIDE)
    corners = torch.rand(count, 2) * (frame - sides)
    boxes = torch.cat([corners, corners + sides], 1)
    feature_map = torch.randn(SIZES.channels, HEIGHT // STRIDE, WIDTH // STRIDE).to(dtype)
    saliency = torch.rand(feature_map.shape[1:])
    features = torch.randn(count, SIZES.features, requires_grad=tags is not None)
    bag = Bag(boxes, features, feature_map, STRIDE, (HEIGHT, WIDTH), saliency=saliency / saliency.mean())
    if isinstance(component, Head) and not component.needs_proposals:
        bag = replace(bag, boxes=boxes[:0], features=features[:0])
    if isinstance(component, Head) and component.needs_image:
        bag = replace(bag, image=torch.randint(256, (HEIGHT, WIDTH, 3), dtype=torch.uint8))
    if tags is None:
        return bag
    classes = torch.tensor(tags, dtype=torch.int64)
    return replace(
        bag,
        labels=torch.zeros(SIZES.classes).index_fill(0, classes, 1),
        pseudo_boxes=Seeds(boxes[classes % count], classes, torch.ones(len(tags))),
        image_id=f"{count}-{tags}-{dtype}",
    )


def _run(component: nn.Module, bag: Bag) -> None:
    """A miner or a plug-in is checked alone, and then inside the MIL head."""
    head = component
    if isinstance(component, Miner):
        if bag.labels is not None and len(bag.tags):
            _check_miner(component, bag)
        head = MIL(SIZES, component, [])
    elif isinstance(component, ScorePlugin):
        _check_plugin(component, bag)
        head = MIL(SIZES, OICR(), [component], stages=0)
    output = head(bag)
    _require(isinstance(output, Output), f"forward must return an Output, not {type(output).__name__}")
    count = len(bag.boxes)
    if not count:  # the head finds its own boxes, as many as it likes
        _require(bag.labels is not None or output.boxes is not None, "Output.boxes is missing")
        count = len(output.scores)
    _check_tensor("Output.scores", output.scores, count, SIZES.classes)
    if output.boxes is not None:
        _check_tensor("Output.boxes", output.boxes, count, 4)
    if output.seeds is not None:
        _check_seeds(output.seeds)
    _check_losses(output.losses, bag)
    if bag.labels is not None:
        _check_gradients(component, output.losses)


def _check_tensor(name: str, value: Any, *shape: int) -> None:
    _require(isinstance(value, Tensor), f"{name} must be a tensor, not {type(value).__name__}")
    _require(value.shape == shape, f"the shape of {name} is {list(value.shape)}, and must be {list(shape)}")
    _require(value.isfinite().all(), f"{name} is not finite")


def _check_seeds(seeds: Any) -> None:
    _require(isinstance(seeds, Seeds), f"seeds must be Seeds, not {type(seeds).__name__}")
    count = seeds.classes.numel()
    _check_tensor("Seeds.boxes", seeds.boxes, count, 4)
    _check_tensor("Seeds.classes", seeds.classes, count)
    _check_tensor("Seeds.scores", seeds.scores, count)
    _require(seeds.classes.dtype == torch.int64, f"Seeds.classes is {seeds.classes.dtype}, and must be int64")


def _check_miner(miner: Miner, bag: Bag) -> None:
    count = len(bag.boxes)
    seeds = miner.select(bag, torch.rand(count, SIZES.classes))
    _check_seeds(seeds)
    classes, tags = seeds.classes.tolist(), bag.tags.tolist()
    _require(classes, "select must give at least one seed")
    _require(set(classes) <= set(tags), f"the seeds have classes {classes}, but the tags are {tags}")
    targets = miner.assign(bag, seeds, SIZES.classes)
    for field, value in zip(Targets._fields, targets, strict=True):
        _check_tensor(f"Targets.{field}", value, *((count, 4) if field == "boxes" else (count,)))
    _check_tensor("the loss", miner.loss(torch.randn(count, SIZES.classes + 1), targets))


def _check_plugin(plugin: ScorePlugin, bag: Bag) -> None:
    shape = (2, len(bag.boxes), SIZES.classes)
    result = plugin(bag, torch.randn(shape))
    _require(isinstance(result, tuple) and len(result) == 2, "forward must return (logits, losses)")
    _check_tensor("the logits", result[0], *shape)
    _check_losses(result[1], bag)


def _check_losses(losses: Any, bag: Bag) -> None:
    _require(isinstance(losses, dict), f"losses must be a dict, not {type(losses).__name__}")
    _require(bag.labels is not None or not losses, f"there must be no losses, but there are {list(losses)}")
    for name, loss in losses.items():
        _check_tensor(name, loss)


def _check_gradients(component: nn.Module, losses: Losses) -> None:
    _require(losses, "there is no loss")
    total = torch.stack(list(losses.values())).sum()
    _require(total.requires_grad, "no loss has a gradient")
    component.zero_grad()
    total.backward()
    for name, parameter in component.named_parameters():
        if parameter.requires_grad:
            _require(
                parameter.grad is not None,
                f"{name} gets no gradient. Training on several processes needs one, even of zero, "
                "for every trainable parameter on every image",
            )
            _check_tensor(f"the gradient of {name}", parameter.grad, *parameter.shape)
