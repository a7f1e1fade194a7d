"""OICR with CPE on VGG16, as a researcher would write it from stock parts: the oracle and the speed baseline.

It is fp32 with default settings, torchvision's ROIPool, nn.LSTM and default SGD. It takes its weights from
the product's model, and shares no other code with it.
"""

import copy

import torch
import torch.nn.functional as F
from torch import nn
from torchvision.ops import batched_nms, box_iou, roi_pool


def linear_from(weight, bias):
    layer = nn.Linear(weight.shape[1], weight.shape[0])
    layer.load_state_dict({"weight": weight, "bias": bias.flatten()})
    return layer


def pick(layers, index):
    return linear_from(layers.weight[index], layers.bias[index])


def image_loss(scores, labels):
    return F.binary_cross_entropy(scores.sum(0).clamp(1e-6, 1 - 1e-6), labels)


class Direction(nn.Module):
    """One LSTM with its attention, and a score layer and a decoder each for the box and the extended one."""

    def __init__(self, plugin, index):
        super().__init__()
        (ours,), (attention,) = plugin.encoders.recurrences, plugin.encoders.attentions
        self.lstm = nn.LSTM(7, ours.hidden, batch_first=True)
        layers = {"ih": pick(ours.from_input, index), "hh": pick(ours.from_state, index)}
        self.lstm.load_state_dict(
            {f"{k}_{n}_l0": v for n, x in layers.items() for k, v in x.state_dict().items()}
        )
        self.query, self.value = pick(attention.query, index), pick(attention.value, index)
        self.scores = nn.ModuleList(pick(layers, index) for layers in plugin.semantics)
        self.decoders = nn.ModuleList(pick(plugin.decoders, 4 * which + index) for which in range(2))

    def forward(self, steps, labels):
        extended, scores, loss = self.lstm(steps)[0], [], 0
        for states, score, decoder in zip(
            (extended[:, :7], extended), self.scores, self.decoders, strict=True
        ):
            gathered = F.scaled_dot_product_attention(self.query(states[:, -1:]), states, states)
            code = states[:, -1] + self.value(gathered[:, 0])
            by_class, by_proposal = decoder(code).chunk(2, 1)
            scores.append(score(code).sigmoid())
            loss = loss + image_loss(by_class.softmax(1) * by_proposal.softmax(0), labels)
        return (scores[0] - scores[1]).abs(), loss


class CPE(nn.Module):
    def __init__(self, plugin):
        super().__init__()
        self.directions = nn.ModuleList(Direction(plugin, index) for index in range(4))
        self.fusions = nn.ModuleList(linear_from(fusion.weight, fusion.bias) for fusion in plugin.fusions)
        self.lr_factor = plugin.lr_factor

    def forward(self, features, boxes, size, streams, labels):
        plane = features.mean(1, keepdim=True)
        plane = plane / (plane.mean() + 1e-6)

        def pool(corners, shape):
            cells = torch.stack(corners, 1) / 8
            cells = torch.cat([cells[:, :2].floor(), cells[:, 2:].ceil() - 1], 1)
            filled = (corners[2] - corners[0] >= 0.01) & (corners[3] - corners[1] >= 0.01)
            return roi_pool(plane, [cells], shape)[:, 0] * filled[:, None, None]

        x1, y1, x2, y2 = boxes.unbind(1)
        dx, dy = (x2 - x1) ** 2 / (4 * (y2 - y1)), (y2 - y1) ** 2 / (4 * (x2 - x1))
        box = pool((x1, y1, x2, y2), (7, 7))
        extended = [
            torch.cat([pool(((x1 - dx).clamp(min=0), y1, x1, y2), (7, 2)), box], 2).mT.flip(1),
            torch.cat([box, pool((x2, y1, (x2 + dx).clamp(max=size[1]), y2), (7, 2))], 2).mT,
            torch.cat([pool((x1, (y1 - dy).clamp(min=0), x2, y1), (2, 7)), box], 1).flip(1),
            torch.cat([box, pool((x1, y2, x2, (y2 + dy).clamp(max=size[0])), (2, 7))], 1),
        ]
        total, loss = 0, 0
        for direction, steps in zip(self.directions, extended, strict=True):
            contrast, own = direction(steps, labels)
            contrast = contrast - contrast.amin(0)
            total = total + 0.5 * contrast / (contrast.amax(0) + 1e-6)
            loss = loss + own / 4
        return [x * total + fusion(x) for x, fusion in zip(streams, self.fusions, strict=True)], loss


def refinement_loss(logits, teacher, boxes, labels):
    teacher, tags, rows = teacher.clone(), labels.nonzero()[:, 0], []
    tags = tags[teacher[:, tags].amax(0).argsort(descending=True)]
    scores = []
    for tag in tags:
        rows.append(teacher[:, tag].argmax())
        scores.append(teacher[rows[-1], tag].clone())
        teacher[rows[-1]] = -1
    overlap, nearest = box_iou(boxes, boxes[torch.stack(rows)]).max(1)
    classes = torch.where(overlap >= 0.5, tags[nearest], len(labels))
    return (
        F.cross_entropy(logits, classes, reduction="none") * torch.stack(scores)[nearest] * (overlap >= 0.1)
    ).mean()


class Detector(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.features = copy.deepcopy(model.backbone.features).to(memory_format=torch.contiguous_format)
        fc6, fc7 = model.box_head.fcs
        self.fc6 = linear_from(fc6.weight.unflatten(1, (49, -1)).mT.flatten(1), fc6.bias)
        self.fc7 = linear_from(fc7.weight, fc7.bias)
        self.streams = copy.deepcopy(model.head.streams)
        self.stages = copy.deepcopy(model.head.refinement.classifiers)
        self.cpe = CPE(model.head.plugins[0])
        self.mean, self.std = (
            nn.Buffer(x.clone()[:, None, None]) for x in (model.pixel_mean, model.pixel_std)
        )
        self.to(model.device)

    def trunk(self, image, boxes):
        image = image.to(self.mean.device).permute(2, 0, 1).contiguous()
        features = self.features(((image - self.mean) / self.std)[None])
        pooled = roi_pool(features, [boxes], 7, 1 / 8).flatten(1)
        return features, F.relu(self.fc7(F.relu(self.fc6(pooled), inplace=True)), inplace=True)

    def forward(self, image, boxes, labels):
        """uint8 [H, W, 3], its boxes [N, 4] and labels [C] -> the losses."""
        features, x = self.trunk(image, boxes)
        (by_class, by_proposal), cpe = self.cpe(
            features, boxes, image.shape, self.streams(x).chunk(2, 1), labels
        )
        teacher = by_class.softmax(1) * by_proposal.softmax(0)
        losses = {"loss_image": image_loss(teacher, labels), "loss_cpe": cpe}
        for k, logits in enumerate(self.stages(x).chunk(3, 1)):
            losses[f"loss_refine{k + 1}"] = (1 if k else 3) * refinement_loss(
                logits, teacher.detach(), boxes, labels
            )
            teacher = logits.softmax(1)[:, :-1]
        return losses

    @torch.no_grad()
    def detect(self, views, boxes):
        """Views as (image, its boxes), and the original `boxes` -> boxes, scores and classes."""
        each = [x.softmax(1)[:, :-1] for view in views for x in self.stages(self.trunk(*view)[1]).chunk(3, 1)]
        scores = torch.stack(each).mean(0)
        rows, classes = (scores > 1e-5).nonzero().T
        keep = batched_nms(boxes[rows], scores[rows, classes], classes, 0.3)[:100]
        return boxes[rows[keep]], scores[rows[keep], classes[keep]], classes[keep]

    def optimizer(self, rate):
        groups = {}
        for name, p in self.named_parameters():
            if p.requires_grad:
                own = rate * (self.cpe.lr_factor if name.startswith("cpe") else 1)
                groups.setdefault((2 * own, 0) if "bias" in name else (own, 1.25e-4), []).append(p)
        groups = [{"params": ps, "lr": lr, "weight_decay": decay} for (lr, decay), ps in groups.items()]
        return torch.optim.SGD(groups, momentum=0.9)

    def step(self, optimizer, sample):
        """One update from one of the product's samples."""
        boxes = sample.views[0].from_original(sample.proposals.to(self.mean.device))
        labels = boxes.new_zeros(self.streams.out_features // 2)
        labels[sample.tags] = 1
        optimizer.zero_grad()
        losses = self(sample.images[0], boxes, labels)
        sum(losses.values()).backward()
        optimizer.step()
        return losses

    def predict(self, sample):
        boxes = sample.proposals.to(self.mean.device)
        return self.detect(
            [(x, v.from_original(boxes)) for x, v in zip(sample.images, sample.views, strict=True)],
            boxes,
        )
