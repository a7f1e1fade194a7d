"""What the trainer relies on in a component or a backbone, checked on small random inputs."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from .assignment import Seeds, Targets
from .methods.mil import MIL
from .methods.oicr import OICR
from .models.backbone import MapBackbone
from .models.sample import View
from .options import create, defaults
from .parts import KINDS_IN_WORDS, Bag, Head, Losses, Miner, Output, ScorePlugin, Sizes
from .snapshot import changed, snapshot
from .state import call_after_step, check_memories, memories, needs_second_view, stateful_components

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
        if isinstance(component, MapBackbone):
            with _case(name, "in training"), _state_stays(component):
                _check_backbone(component.train())
            return
        if isinstance(component, Head):
            with _case(name, "in prepare"), torch.no_grad(), _changes_are_saved(component):
                bags = (_bag(component, *case) for case in CASES.values() if case[1] is not None)
                component.prepare(bags)
        for iteration, (description, case) in enumerate(CASES.items()):
            bag = _bag(component, *case)
            if bag.labels is None:
                with _case(name, description), torch.no_grad():
                    _check_test_time(component.eval(), bag)
                continue
            bag.iteration, bag.max_iter = iteration, len(CASES)
            bag.second = _second_view(bag) if needs_second_view(component) else None
            with _case(name, description), torch.enable_grad(), _state_stays(component):
                _run(component.train(), bag)
            with _case(name, f"after a step {description}"), torch.no_grad():
                _check_after_step(component, bag, iteration)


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
    _require(issubclass(part_class, Miner | ScorePlugin | Head | MapBackbone), f"it is not {KINDS_IN_WORDS}")
    known = defaults(part_class)
    for option in options:
        _require(option in known, f"it has no option {option}; its keyword-only arguments are {list(known)}")
    return create(part_class, options, sizes=lambda: SIZES, miner=OICR, plugins=list, freeze_at=lambda: 0)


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


def _second_view(bag: Bag) -> Bag:
    """The `bag` at twice its size and flipped, with features of its own."""
    size = (2 * HEIGHT, 2 * WIDTH)
    view = View(bag.image_size, size, flip=True)

    def enlarged(x: Tensor, rows: int) -> Tensor:
        return x.repeat_interleave(2, rows).repeat_interleave(2, rows + 1).flip(rows + 1)

    assert bag.pseudo_boxes is not None and bag.saliency is not None
    return replace(
        bag,
        boxes=view.from_original(bag.boxes),
        features=torch.randn_like(bag.features, requires_grad=True),
        feature_map=enlarged(bag.feature_map, 1),
        image_size=size,
        saliency=enlarged(bag.saliency, 0),
        pseudo_boxes=bag.pseudo_boxes._replace(boxes=view.from_original(bag.pseudo_boxes.boxes)),
        image=None if bag.image is None else enlarged(bag.image, 0),
        flipped=True,
    )


@contextmanager
def _state_stays(component: nn.Module) -> Iterator[None]:
    """Batch norms may change, since the trainer keeps their statistics the same in all processes."""
    before = snapshot(component)
    yield
    norms = {
        name
        for name, module in component.named_modules()
        if isinstance(module, _BatchNorm) and not isinstance(module, nn.SyncBatchNorm)
    }
    names = [name for name in changed(before, snapshot(component)) if name.rpartition(".")[0] not in norms]
    advice = (
        "Keep it constant"
        if isinstance(component, MapBackbone)
        else "Hand the values over with bag.record(self, name=value), and make the change in "
        "after_step(step). To count iterations, read bag.iteration"
    )
    _require(
        not names,
        f"the forward pass changes {', '.join(names)}. Each process sees only a shard of a batch, so the "
        f"result would depend on their number. {advice}",
    )


@contextmanager
def _changes_are_saved(component: nn.Module) -> Iterator[None]:
    before, shapes = snapshot(component), _saved_shapes(component)
    yield
    saved = {name for name, _ in shapes & _saved_shapes(component)}
    saved |= memories(component).keys()
    names = [name for name in changed(before, snapshot(component)) if name not in saved]
    _require(
        not names,
        f"it changes {', '.join(names)}, which a checkpoint would not restore. Use a buffer or a parameter "
        "of a fixed shape, or a Memory",
    )
    check_memories(component)


def _saved_shapes(component: nn.Module) -> set[tuple[str, torch.Size]]:
    return {(name, x.shape) for name, x in component.state_dict().items() if isinstance(x, Tensor)}


def _check_after_step(component: nn.Module, bag: Bag, iteration: int) -> None:
    stateful = stateful_components(component)
    names = {module: name for name, module in stateful.items()}
    for owner, _ in bag.records:
        _require(owner in names, f"{type(owner).__name__} calls bag.record, and has no after_step to get it")
    if not stateful:
        return
    for parameter in component.parameters():  # so that a teacher has something to follow
        if parameter.grad is not None:
            parameter.sub_(parameter.grad.sign(), alpha=1e-3)
    with _changes_are_saved(component):
        call_after_step(stateful, [(names[owner], x) for owner, x in bag.records], iteration, len(CASES))


def _check_test_time(component: nn.Module, bag: Bag) -> None:
    with torch.random.fork_rng(devices=[]):
        scores = _run(component, bag).scores
    if filled := {name: memory for name, memory in memories(component).items() if memory}:
        for memory in filled.values():
            memory.clear()
        _require(
            torch.equal(scores, _run(component, bag).scores),
            f"the scores depend on {', '.join(filled)}, and a Detector's Memory is empty. Use a buffer",
        )


def _check_backbone(backbone: MapBackbone) -> None:
    unit = math.lcm(backbone.size_divisibility, backbone.stride)
    height, width = 4 * unit, 6 * unit
    result = backbone(torch.randn(1, 3, height, width))
    _require(isinstance(result, dict) and len(result) == 1, 'forward must return {"map": feature_map}')
    (feature_map,), channels = result.values(), backbone.channels + backbone.has_saliency
    _check_tensor("the map", feature_map, 1, channels, height // backbone.stride, width // backbone.stride)
    if any(parameter.requires_grad for parameter in backbone.parameters()):
        _check_gradients(backbone, {"mean": feature_map.mean()})


def _run(component: nn.Module, bag: Bag) -> Output:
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
    return output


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
