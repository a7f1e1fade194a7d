"""Contrastive Proposal Extension (Lv, Hu and Hao, 2022) as a score plug-in."""

from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..dcpe import ENDS_IN, Direction, Encoders, Query, sequences
from ..geometry import SIDES, strips
from ..losses import image_loss
from ..parts import Bag, Losses, ScorePlugin, Sizes, register
from ..readings import ClassActivation, Projection, channel_mean, classes_to_read, magnitude
from ..recurrence import Cell, Linears

type Rescale = Literal["proposals", "classes", "none"]
type Merge = Literal["product", "sum", "concat"]
type Reads = Literal["channel_mean", "projection", "class_maps"]


class Encoded(NamedTuple):
    """The encoders' results for one image. They read R = 1 sequence for all classes, or R class maps."""

    encodings: Tensor  # [2 D, M, R N] those of the boxes, then those of the extended proposals
    classes: Tensor | None = None  # [R] the classes whose maps were read
    tag_logits: Tensor | None = None  # [C] of the classifier that made the maps


def rescaled(contrast: Tensor, over: Rescale) -> Tensor:
    """Stretch `contrast` [D, C, N] to the range 0 to 1 (Eq. 10)."""
    if over == "none":
        return contrast
    axis = 2 if over == "proposals" else 1
    low, high = contrast.amin(axis, keepdim=True), contrast.amax(axis, keepdim=True)
    return (contrast - low) / (high - low + 1e-6)


class Fusion(nn.Module):
    """Merge the contrast into one stream (Eq. 2). The linear layer starts as the identity.

    `classes` is C. For `merge` and `gain`, see CPE.
    """

    def __init__(self, classes: int, merge: Merge, gain: float):
        super().__init__()
        self.merge, self.gain = merge, gain
        self.weight = nn.Parameter(torch.eye(classes).repeat(1, 2 if merge == "concat" else 1))
        self.bias = nn.Parameter(torch.zeros(classes))

    def forward(self, logits: Tensor, contrast: Tensor) -> Tensor:
        """[N, C] and [N, C] -> [N, C]."""
        contrast = self.gain * contrast
        if self.merge == "product":
            return logits * contrast + F.linear(logits, self.weight, self.bias)
        if self.merge == "sum":
            return logits + F.linear(contrast, self.weight, self.bias)
        return F.linear(torch.cat([logits, contrast], 1), self.weight, self.bias)


@register
class CPE(ScorePlugin):
    """Raises the scores of proposals that cover a whole object, against those that cover an object part.

    Each proposal is extended by a strip in each direction. Recurrent encoders read the box and the extended
    box, and the difference of their class scores, the contrast, is merged into both MIL streams.

    Args:
        sizes: the numbers of classes and of channels.
        reads: what the encoders read. channel_mean is the paper's, and the others are ours: a learned
            projection of the channels, or each class's activation map with weights shared over classes.
        projections: the number of maps that a projection gives.
        projection_lr_factor: its learning rate, as a multiple of the model's.
        classes_read: how many of an image's class maps are read: the tagged and the likeliest. The other
            classes take their mean contrast.
        class_map_lr_factor: the learning rate of their classifier, as a multiple of the model's.
        directions: the reading directions. R2L ends in the left strip, and B2T in the top one.
        t: a strip reaches w^2 / (h t) sideways, or h^2 / (w t) up or down (Eq. 5).
        alpha: the weight of the horizontal directions. The vertical ones have 1 - alpha (Eq. 11).
        pool_size: the side of the grid that is pooled over a box.
        strip_size: the steps that are pooled over a strip.
        mask_empty: read a strip without area, at the image's border, as zeros.
        normalise: divide what is read by its own mean, so that the backbone's scale does not matter.
        cell: the encoders' recurrent cell.
        hidden: the width of their state.
        shared: use one encoder for the box and the extended box (Eq. 9).
        shared_scores: use one score layer for both too. Two layers can drift apart until the contrast is
            lowest where the map changes most.
        start_alike: start the two branches with equal weights. Otherwise the contrast starts as the
            difference of two random networks.
        start_monotone: start with scores that rise with every value read, so that the contrast first
            measures how far the map changes from the box to the strip. Under random signs that can cancel.
        attention: add attention over an encoder's steps to its last state.
        query: whether the last state or the mean state makes the attention's query.
        rescale: min-max normalise the contrast over a class's proposals, over a proposal's classes, or not
            at all (Eq. 10).
        merge: a stream x and the contrast N give x N + Linear(x), x + Linear(N) or Linear([x, N]) (Eq. 2).
        gain: multiplies the contrast before it is merged.
        decoder: the auxiliary tag classifier on each encoder: the paper's T-Decoder, its S-Decoder, or
            none (Eq. 12).
        loss_weight: the weight of the decoders' loss.
        lr_factor: CPE's learning rate, as a fraction of the model's.
    """

    def __init__(
        self,
        sizes: Sizes,
        *,
        reads: Reads = "channel_mean",
        projections: int = 1,
        projection_lr_factor: float = 1.0,
        classes_read: int = 3,
        class_map_lr_factor: float = 10.0,
        directions: tuple[Direction, ...] = ("R2L", "L2R", "B2T", "T2B"),
        t: float = 4.0,
        alpha: float = 0.5,
        pool_size: int = 7,
        strip_size: int = 2,
        mask_empty: bool = True,
        normalise: bool = True,
        cell: Cell = "lstm",
        hidden: int = 16,
        shared: bool = True,
        shared_scores: bool = False,
        start_alike: bool = True,
        start_monotone: bool = False,
        attention: bool = True,
        query: Query = "last",
        rescale: Rescale = "proposals",
        merge: Merge = "product",
        gain: float = 1.0,
        decoder: Literal["two_stream", "sigmoid", "none"] = "two_stream",
        loss_weight: float = 1.0,
        lr_factor: float = 0.3,
    ):
        super().__init__()
        if not directions or t <= 0 or not 0 <= alpha <= 1:
            raise ValueError("CPE needs at least one direction, T above 0 and ALPHA from 0 to 1")
        if min(projections, classes_read) < 1:
            raise ValueError("PROJECTIONS and CLASSES_READ must be 1 or more")
        self.directions, self.t, self.lr_factor = directions, t, lr_factor
        self.sequence_options = (directions, t, pool_size, strip_size, mask_empty)
        self.normalise, self.classes_read = normalise, classes_read
        self.rescale, self.decoder_kind, self.loss_weight = rescale, decoder, loss_weight
        self.projection = self.class_activation = None
        count, inputs, outputs = len(directions), pool_size, sizes.classes
        if reads == "projection":
            self.projection = Projection(sizes.channels, projections, projection_lr_factor)
            inputs *= projections
        elif reads == "class_maps":
            self.class_activation = ClassActivation(
                sizes.channels, sizes.classes, normalise, class_map_lr_factor
            )
            outputs = 1  # the score of the class whose map is read
        self.encoders = Encoders(count, pool_size, inputs, hidden, cell, shared, query if attention else None)
        self.semantics = nn.ModuleList(Linears(count, hidden, outputs) for _ in range(2 - shared_scores))
        if start_monotone:
            self._start_monotone()
        if start_alike:
            for pair in (self.encoders.recurrences, self.encoders.attentions, self.semantics):
                for second in pair[1:]:
                    second.load_state_dict(pair[0].state_dict())
        self.fusions = nn.ModuleList(Fusion(sizes.classes, merge, gain) for _ in range(2))
        if decoder != "none":
            self.decoders = Linears(2 * count, hidden, outputs * (2 if decoder == "two_stream" else 1))
        direction_weights = [alpha if direction in ("R2L", "L2R") else 1 - alpha for direction in directions]
        self.direction_weights = nn.Buffer(torch.tensor(direction_weights)[:, None, None], persistent=False)

    @torch.no_grad()
    def _start_monotone(self) -> None:
        """Positive weights from the inputs to the scores, and zeros in the rest of the encoders."""
        for name, parameter in self.encoders.named_parameters():
            if name.endswith("from_input.weight"):
                parameter.abs_().div_(parameter.shape[2])
            elif "query" not in name:
                parameter.zero_()
        for parameter in self.semantics.parameters():
            parameter.abs_()

    def encode(self, bag: Bag, all_classes: bool = False) -> Encoded:
        """`all_classes` reads every class map, whatever `classes_read` is."""
        if self.class_activation is None:
            maps = channel_mean(bag) if self.projection is None else self.projection(bag)
            steps = sequences(maps / magnitude(maps) if self.normalise else maps, bag, *self.sequence_options)
            return Encoded(self.encoders(steps.flatten(2, 3)).flatten(0, 1))
        maps, tag_logits = self.class_activation(bag)
        classes = classes_to_read(bag, tag_logits.detach(), len(maps) if all_classes else self.classes_read)
        steps = sequences(maps[classes], bag, *self.sequence_options).transpose(2, 3).flatten(3)
        return Encoded(self.encoders(steps).flatten(0, 1), classes, tag_logits)

    def contrast(self, encoded: Encoded) -> Tensor:
        """[D, C, N] how far each extension moves a proposal's class scores."""
        encodings, classes, tag_logits = encoded
        box, extended = encodings.chunk(2)
        contrast = (self.semantics[0](box).sigmoid() - self.semantics[-1](extended).sigmoid()).abs()
        if classes is not None and tag_logits is not None:
            read = contrast.view(len(contrast), len(classes), -1)
            # Zeros for the unread classes would tell the streams that these are not tagged.
            contrast = read.mean(1, keepdim=True).expand(-1, len(tag_logits), -1).index_copy(1, classes, read)
        return rescaled(contrast, self.rescale)

    def decoder_loss(self, encoded: Encoded, labels: Tensor) -> Tensor:
        """The mean over directions of the two decoders' losses (Eq. 12), on the classes that were read."""
        logits, few_classes = self.decoders(encoded.encodings), encoded.classes is not None
        labels = labels[encoded.classes] if few_classes else labels
        if self.decoder_kind == "two_stream":
            streams = logits.view(len(logits), 2, len(labels), -1).permute(1, 0, 3, 2)
            return 2 * image_loss(streams, labels, background=few_classes).mean()
        best = logits.view(len(logits), len(labels), -1).amax(2)
        return 2 * F.binary_cross_entropy_with_logits(best, labels.expand_as(best))

    def forward(self, bag: Bag, logits: Tensor) -> tuple[Tensor, Losses]:
        encoded = self.encode(bag)
        contrast = (self.direction_weights * self.contrast(encoded)).sum(0).T  # Eq. 11
        logits = torch.stack([fuse(x, contrast) for fuse, x in zip(self.fusions, logits, strict=True)])
        losses = {}
        if bag.labels is not None and self.decoder_kind != "none":
            losses["loss_cpe"] = self.loss_weight * self.decoder_loss(encoded, bag.labels)
        if bag.labels is not None and encoded.tag_logits is not None:
            losses["loss_class_maps"] = F.binary_cross_entropy_with_logits(encoded.tag_logits, bag.labels)
        return logits, losses

    def strips(self, bag: Bag) -> Tensor:
        return strips(bag.boxes, bag.image_size, self.t)

    def explain(self, bag: Bag) -> Tensor:
        """[4, N, C] the contrast on each of geometry.SIDES; NaN where a direction is not used."""
        contrast = self.contrast(self.encode(bag, all_classes=True)).transpose(1, 2)
        by_side = {ENDS_IN[direction]: x for direction, x in zip(self.directions, contrast, strict=True)}
        return torch.stack([by_side.get(side, contrast[0] * torch.nan) for side in SIDES])
