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


def image_loss(by_class, by_proposal, labels):
    return nn.functional.binary_cross_entropy((by_class.softmax(1) * by_proposal.softmax(0)).sum(0), labels)


def cpe(plugin, bag, logits, directions, rescale, merge, gain, normalise, t=4.0, alpha=0.5):
    """The fused logits [2, N, C] and L_CPE, from the weights of `plugin`."""
    plane = bag.feature_map.mean(0)
    if normalise:
        plane = plane / (plane.abs().mean() + 1e-6)
    total, loss = 0, 0
    for d, direction in enumerate(directions):
        steps = [steps_of(plane, box, direction, bag.stride, bag.image_size, t) for box in bag.boxes.tolist()]
        codes = [
            torch.stack([encode(plugin, 0, d, x[:7]) for x in steps]),
            torch.stack([encode(plugin, -1, d, x) for x in steps]),
        ]
        box, extended = (linear(plugin.semantics[i], d, codes[i]).sigmoid() for i in (0, 1))
        contrast = (box - extended).abs()
        if rescale != "none":
            axis = {"proposals": 0, "classes": 1}[rescale]
            contrast = contrast - contrast.amin(axis, keepdim=True)
            contrast = contrast / (contrast.amax(axis, keepdim=True) + 1e-6)
        total = total + (alpha if direction in ("R2L", "L2R") else 1 - alpha) * contrast * gain
        for i, code in enumerate(codes if plugin.decoder_kind != "none" else []):
            decoded = linear(plugin.decoders, i * len(directions) + d, code)
            if plugin.decoder_kind == "sigmoid":
                term = nn.functional.binary_cross_entropy(decoded.sigmoid().amax(0), bag.labels)
            else:
                term = image_loss(*decoded.chunk(2, 1), bag.labels)
            loss = loss + term / len(directions)
    fused = []
    for x, layer in zip(logits, plugin.fusions, strict=True):
        inputs = {"product": x, "sum": total, "concat": torch.cat([x, total], 1)}[merge]
        fused.append(
            {"product": x * total, "sum": x, "concat": 0}[merge] + inputs @ layer.weight.T + layer.bias
        )
    return torch.stack(fused), loss
