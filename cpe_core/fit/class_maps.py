"""A linear classifier of a frozen backbone's patches, learnt from image tags alone.

I images, R regions an image, K channels, C classes.
"""

from collections.abc import Callable, Iterable
from itertools import islice

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..parts import Bag, Sizes

GRID = 7  # R = GRID x GRID
KMEANS_ITERATIONS = 4
MAX_IMAGES = 10_000  # enough for a linear classifier; it bounds the memory
STEPS, BATCH, LEARNING_RATE = 400, 64, 5e-3
TAG_DECAY, PATCH_DECAY = 0.03, 0.003  # the weight decays of the two classifiers
FEATURE_STD = 4 / 3  # features are scaled to this, so that the settings above suit any backbone
STD_IMAGES = 500  # the images on which that scale is measured
MAX_SHARED_IMAGES = 0.1  # look-alikes occur together in less than this fraction of the rarer one's images


def regions(bag: Bag) -> tuple[Tensor, Tensor, Tensor]:
    """Spherical k-means on the patches, started from a grid.

    Returns each region's mean feature [R, K], number of patches [R] and mean saliency [R].
    """
    patch_features = bag.feature_map.flatten(1).T.float()
    means = F.adaptive_avg_pool2d(bag.feature_map.float(), GRID).flatten(1).T
    for _ in range(KMEANS_ITERATIONS):
        nearest = (patch_features @ F.normalize(means, dim=1).T).argmax(1)
        members = F.one_hot(nearest, GRID**2).T.float()
        sizes = members.sum(1)
        members /= sizes.clamp(min=1)[:, None]
        means = members @ patch_features
    return means, sizes, sizes.sign() if bag.saliency is None else members @ bag.saliency.flatten()


@torch.enable_grad()
def _fit(weight: Tensor, bias: Tensor, loss: Callable[[Tensor], Tensor], images: int, decay: float) -> None:
    """Minimise `loss`, a function of a batch's image indices, over `weight` and `bias`."""
    optimizer = torch.optim.Adam([weight.requires_grad_(), bias.requires_grad_()])
    for step in range(STEPS):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(1, 2 * (1 - step / STEPS))
        optimizer.zero_grad()
        (loss(torch.randint(images, (BATCH,))) + decay * weight.square().sum()).backward()
        optimizer.step()
    weight.requires_grad_(False)
    bias.requires_grad_(False)


def _weighted_mean(means: Tensor, weights: Tensor) -> Tensor:
    """[I, K] the mean of each image's regions [I, R, K] under `weights` [I, R]; 0 where they are all 0."""
    return (F.normalize(weights, p=1)[:, None] @ means)[:, 0]


def with_lookalikes(labels: Tensor, embeddings: Tensor, min_similarity: float) -> Tensor:
    """`labels` [I, C] with each tag's look-alike classes added.

    The whole object then explains a tag, and not only the detail that tells two similar classes apart.
    Classes are look-alikes if the means of their images' `embeddings` [I, K] have a cosine similarity above
    `min_similarity`, and they seldom occur in the same image.
    """
    class_embeddings, counts = F.normalize(labels.T @ embeddings), labels.sum(0)
    seldom_together = labels.T @ labels < MAX_SHARED_IMAGES * counts.minimum(counts[:, None])
    similar = class_embeddings @ class_embeddings.T > min_similarity
    return (labels + labels @ (similar & seldom_together).float()).sign()


def fit_tag_classifier(
    means: Tensor, sizes: Tensor, salient: Tensor, labels: Tensor, context_weight: float
) -> Tensor:
    """The weights [C, K] of a linear tag classifier whose logits are pooled over an image's regions.

    `means` is [I, R, K], `sizes` and `salient` are [I, R], and `labels` is [I, C]. Only salient regions can
    explain a tag. Low-attention regions are negatives, with the weight `context_weight`, so that context
    such as water is not learnt as the class.
    """
    weight, bias = means.new_zeros(labels.shape[1], means.shape[2]), means.new_full(labels.shape[1:], -3.0)
    low_attention = _weighted_mean(means, sizes * ~salient)
    over_all, over_salient = (F.normalize(x.sign(), p=1).log()[..., None] for x in (sizes, sizes * salient))

    def loss(batch: Tensor) -> Tensor:
        log_weights = torch.where(labels[batch, None] > 0, over_salient[batch], over_all[batch])
        pooled = (F.linear(means[batch], weight, bias) + log_weights).logsumexp(1)
        tag_loss = F.binary_cross_entropy_with_logits(pooled, labels[batch], reduction="none")
        return (tag_loss + context_weight * F.softplus(F.linear(low_attention[batch], weight))).sum(1).mean()

    _fit(weight, bias, loss, len(means), TAG_DECAY)
    return weight


class ClassMaps(nn.Module):
    """Gives each patch of a feature map a probability for each class and for the background.

    `fit` groups each image's patches into regions. A tag classifier, pooled over regions, finds those that
    explain each tag, and they supervise the classifier of patches. No gradient reaches it afterwards.

        class_maps = ClassMaps(sizes)
        class_maps.fit(bags)
        class_probs, foreground = class_maps.probabilities(class_maps.patch_features(bag))

    Args:
        sizes: the number of classes and the depth of the feature map.
        context_weight: the weight of low-attention regions as negatives for every class.
        min_saliency: regions with less saliency, whose mean is 1, are low-attention regions.
        min_similarity: the cosine similarity above which two classes count as look-alikes.
        levels: a region's evidence for a tag is 1 in the image's best region. Below the first value it
            means background, above the second it means the class, and in between it is ignored.
    """

    def __init__(
        self,
        sizes: Sizes,
        context_weight: float = 0.2,
        min_saliency: float = 0.3,
        min_similarity: float = 0.9,
        levels: tuple[float, ...] = (0.4, 0.55),
    ):
        super().__init__()
        self.context_weight, self.levels = context_weight, levels
        self.min_saliency, self.min_similarity = min_saliency, min_similarity
        self.scale = nn.Parameter(torch.ones(()), requires_grad=False)
        self.classifier = nn.Linear(sizes.channels, sizes.classes + 1).requires_grad_(False)

    def fit(self, bags: Iterable[Bag]) -> None:
        """Learn from the feature maps, saliency and labels of the first MAX_IMAGES `bags`."""
        rows = ((*regions(bag), bag.labels) for bag in islice(bags, MAX_IMAGES))
        means, sizes, saliency, labels = map(torch.stack, zip(*rows, strict=True))
        self.scale.data = FEATURE_STD / means[:STD_IMAGES][sizes[:STD_IMAGES] > 0].std().clamp(min=1e-6)
        means *= self.scale
        classes, confident = self._label_regions(means, sizes, saliency, labels)

        def loss(batch: Tensor) -> Tensor:
            losses = F.cross_entropy(self.classifier(means[batch]).mT, classes[batch], reduction="none")
            return (losses * confident[batch]).mean()

        _fit(self.classifier.weight.zero_(), self.classifier.bias.zero_(), loss, len(means), PATCH_DECAY)

    def fit_patches(self, features: Tensor, classes: Tensor) -> None:
        """Learn again, from labelled patches: scaled `features` [I, P, K] and `classes` [I, P].

        Class C is the background.
        """

        def loss(batch: Tensor) -> Tensor:
            batch = batch[: BATCH // 4]
            return F.cross_entropy(self.classifier(features[batch].float()).mT, classes[batch])

        _fit(self.classifier.weight.zero_(), self.classifier.bias.zero_(), loss, len(features), PATCH_DECAY)

    def _label_regions(
        self, means: Tensor, sizes: Tensor, saliency: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each region's class [I, R], where C is the background, and whether to train on it [I, R]."""
        salient = saliency >= saliency.amax(1, keepdim=True).clamp(max=self.min_saliency)
        embeddings = _weighted_mean(means, sizes * saliency) - _weighted_mean(means, sizes * ~salient).mean(0)
        pooled_labels = with_lookalikes(labels, embeddings, self.min_similarity)
        weight = fit_tag_classifier(means, sizes, salient, pooled_labels, self.context_weight)

        def best_tag(image_means: Tensor, image_labels: Tensor) -> tuple[Tensor, Tensor]:
            return F.normalize((image_means @ weight.T).relu() * image_labels, p=torch.inf, dim=0).max(1)

        evidence, classes = map(torch.stack, zip(*map(best_tag, means, labels), strict=True))
        low, high = self.levels
        classes[evidence <= high] = labels.shape[1]
        return classes, ((evidence < low) | (evidence > high)) & (sizes > 0)

    def patch_features(self, bag: Bag) -> Tensor:
        """[H, W, K] the bag's feature map in float32, scaled as the classifier expects."""
        return bag.feature_map.permute(1, 2, 0).float() * self.scale

    def forward(self, patch_features: Tensor) -> Tensor:
        """[H, W, K] -> logits [H, W, C + 1]. The background is last."""
        return self.classifier(patch_features)

    def probabilities(self, patch_features: Tensor, tags: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Class probabilities [H, W, C], and the probability of any class [H, W, 1].

        With `tags` [T], the first is [H, W, T]: a softmax over those classes and the background alone.
        """
        logits = self(patch_features)
        probs = logits.softmax(2)
        foreground = 1 - probs[..., -1:]
        if tags is not None:
            probs = torch.cat([logits[..., tags], logits[..., -1:]], 2).softmax(2)
        return probs[..., :-1], foreground
