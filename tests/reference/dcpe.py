"""CPE one box at a time, with loops and torch's own recurrent layers: the oracle for cpe_core."""

import math

import torch
from torch import nn


def strip_of(box, direction, image_size, t):
    x1, y1, x2, y2 = box
    w, h = x2 - x1, y2 - y1
    height, width = image_size
    return {
        "R2L": (max(x1 - w * w / (h * t), 0), y1, x1, y2),
        "L2R": (x2, y1, min(x2 + w * w / (h * t), width), y2),
        "B2T": (x1, max(y1 - h * h / (w * t), 0), x2, y1),
        "T2B": (x1, y2, x2, min(y2 + h * h / (w * t), height)),
    }[direction]


def max_pool(plane, box, stride, rows, columns):
    x1, y1, x2, y2 = (value / stride for value in box)
    cells = plane[math.floor(y1) : math.ceil(y2), math.floor(x1) : math.ceil(x2)]
    return nn.functional.adaptive_max_pool2d(cells[None], (rows, columns))[0]


def steps_of(plane, box, direction, stride, image_size, t, size=7, strip_size=2):
    """[size + strip_size, size]: the columns or rows that an encoder reads, in order."""
    strip = strip_of(box, direction, image_size, t)
    sideways = direction in ("R2L", "L2R")
    shape = (size, strip_size) if sideways else (strip_size, size)
    empty = strip[0] == strip[2] or strip[1] == strip[3]
    outside = plane.new_zeros(shape) if empty else max_pool(plane, strip, stride, *shape)
    inside = max_pool(plane, box, stride, size, size)
    if sideways:
        inside, outside = inside.T, outside.T
    if direction in ("R2L", "B2T"):
        inside, outside = inside.flip(0), outside.flip(0)
    return torch.cat([inside, outside])


def linear(layers, index, x):
    return nn.functional.linear(x, layers.weight[index], layers.bias[index, :, 0])


def encode(plugin, which, index, steps):
    """The code [M] of encoder `which` (0 reads the box, -1 the extended proposal) of direction `index`."""
    ours = plugin.encoders.recurrences[which]
    stock = {"lstm": nn.LSTM, "gru": nn.GRU, "rnn": nn.RNN}[ours.cell](steps.shape[1], ours.hidden)
    weights = {
        "weight_ih_l0": ours.from_input.weight[index],
        "bias_ih_l0": ours.from_input.bias[index, :, 0],
        "weight_hh_l0": ours.from_state.weight[index],
        "bias_hh_l0": ours.from_state.bias[index, :, 0],
    }
    states = torch.func.functional_call(stock, weights, (steps,))[0]
    if not plugin.encoders.attentions:
        return states[-1]
    attention = plugin.encoders.attentions[which]
    query = linear(attention.query, index, states[-1] if attention.by_last else states.mean(0))
    gathered = nn.functional.scaled_dot_product_attention(query[None], states, states)[0]
    return states[-1] + linear(attention.value, index, gathered)


def image_loss(by_class, by_proposal, labels, background=False):
    if background:
        by_class = torch.cat([by_class, torch.zeros_like(by_class[:, :1])], 1)
    scores = by_class.softmax(1)[:, : len(labels)] * by_proposal.softmax(0)
    return nn.functional.binary_cross_entropy(scores.sum(0), labels)


def class_maps(plugin, bag, normalise):
    """The chosen classes, their maps, and the classifier's loss."""
    weight, bias = plugin.class_activation.weight, plugin.class_activation.bias
    features = bag.feature_map / (bag.feature_map.abs().mean() + 1e-6) if normalise else bag.feature_map
    probs = (weight @ features.mean((1, 2)) + bias).sigmoid()
    tagged = bag.tags.tolist()
    others = sorted(set(range(len(bias))) - set(tagged), key=lambda c: -probs[c].item())
    chosen = sorted(tagged + others[: max(plugin.classes_read - len(tagged), 1)])
    maps = nn.functional.conv2d(features, weight[..., None, None]).detach().clamp(min=0)
    ceilings = 0.35 * maps.flatten(1).max(1).values + 1e-6
    maps = [torch.minimum(maps[c], ceilings[c]) / ceilings[c] for c in chosen]
    return chosen, maps, nn.functional.binary_cross_entropy(probs, bag.labels)


def shared_maps(plugin, bag, normalise):
    """The channel mean, or each of its learned projections."""
    maps, channels = [bag.feature_map.mean(0)], len(bag.feature_map)
    if plugin.projection:
        weights = 1 / channels + plugin.projection.weight / math.sqrt(channels)
        maps = nn.functional.conv2d(bag.feature_map, weights[..., None, None])
    return [x / (x.abs().mean() + 1e-6) if normalise else x for x in maps]


def cpe(plugin, bag, logits, directions, rescale, merge, gain, normalise, t=4.0, alpha=0.5):
    """The fused logits [2, N, C] and the sum of the losses, from the weights of `plugin`."""
    by_class, classes = bool(plugin.class_activation), range(logits.shape[2])
    if by_class:
        chosen, maps, loss = class_maps(plugin, bag, normalise)
        groups = [[x] for x in maps]  # the maps of a group are read side by side
    else:
        chosen, groups, loss = list(classes), [shared_maps(plugin, bag, normalise)], 0

    def encodings(group, d):
        """[N, M] of the boxes, and of the extended proposals."""
        steps = [
            torch.cat([steps_of(x, box, directions[d], bag.stride, bag.image_size, t) for x in group], 1)
            for box in bag.boxes.tolist()
        ]
        box = torch.stack([encode(plugin, 0, d, x[:7]) for x in steps])
        return box, torch.stack([encode(plugin, -1, d, x) for x in steps])

    total, labels = 0, bag.labels[chosen]
    for d, direction in enumerate(directions):
        branches = list(zip(*(encodings(group, d) for group in groups), strict=True))
        box, extended = (
            torch.cat([linear(plugin.semantics[-i], d, x) for x in branches[i]], 1).sigmoid() for i in (0, 1)
        )
        read = (box - extended).abs()
        contrast = torch.stack(
            [read[:, chosen.index(c)] if c in chosen else read.mean(1) for c in classes], 1
        )
        if rescale != "none":
            axis = {"proposals": 0, "classes": 1}[rescale]
            contrast = contrast - contrast.amin(axis, keepdim=True)
            contrast = contrast / (contrast.amax(axis, keepdim=True) + 1e-6)
        total = total + (alpha if direction in ("R2L", "L2R") else 1 - alpha) * contrast * gain
        for i, branch in enumerate(branches if plugin.decoder_kind != "none" else []):
            decoded = [linear(plugin.decoders, i * len(directions) + d, x) for x in branch]
            if plugin.decoder_kind == "sigmoid":
                term = nn.functional.binary_cross_entropy(torch.cat(decoded, 1).sigmoid().amax(0), labels)
            else:
                streams = (torch.cat([x.chunk(2, 1)[stream] for x in decoded], 1) for stream in (0, 1))
                term = image_loss(*streams, labels, background=by_class)
            loss = loss + term / len(directions)
    fused = []
    for x, layer in zip(logits, plugin.fusions, strict=True):
        inputs = {"product": x, "sum": total, "concat": torch.cat([x, total], 1)}[merge]
        fused.append(
            {"product": x * total, "sum": x, "concat": 0}[merge] + inputs @ layer.weight.T + layer.bias
        )
    return torch.stack(fused), loss
