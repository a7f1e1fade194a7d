"""PCL and MIST for one tag, in plain Python. Boxes and scores are lists, and seeds are (row, score)."""

import math
from statistics import fmean


def iou(a, b):
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


def top_group(scores):
    means, old = [min(scores), (min(scores) + max(scores)) / 2, max(scores)], None
    while means != old:
        groups = [[], [], []]
        for row, score in enumerate(scores):
            distances = [abs(score - mean) for mean in means]
            groups[distances.index(min(distances))].append(row)
        old = means
        means = [fmean(scores[i] for i in rows) if rows else m for rows, m in zip(groups, old, strict=True)]
    return [rows for rows in groups if rows][-1]


def pcl(boxes, scores):
    left, seeds = top_group(scores), []
    while left:
        links = {i: [j for j in left if iou(boxes[i], boxes[j]) > 0.4] for i in left}
        _, _, centre = max((len(links[i]), scores[i], i) for i in left)
        seeds.append((centre, max(scores[j] for j in links[centre])))
        left = [i for i in left if i not in links[centre]]
    return sorted(seeds, key=lambda seed: -seed[1])[:5]


def mist(boxes, scores, thinning):
    top = sorted(range(len(boxes)), key=lambda i: -scores[i])[: max(len(boxes) * 15 // 100, 1)]
    kept = []
    for place, i in enumerate(top):
        if all(iou(boxes[i], boxes[j]) <= 0.2 for j in (kept if thinning == "greedy" else top[:place])):
            kept.append(i)
    return [(i, scores[i]) for i in kept]


def pcl_loss(probabilities, classes, weights, seed):
    total, bags = 0.0, {}
    for p, c, weight, centre in zip(probabilities, classes, weights, seed, strict=True):
        if c == len(p) - 1:
            total -= weight * math.log(p[c])
        else:
            bags.setdefault(centre, []).append((p[c], weight))
    for bag in bags.values():
        total -= sum(weight for _, weight in bag) * math.log(fmean(p for p, _ in bag))
    return total / len(classes)
