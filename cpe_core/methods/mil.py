"""The two-stream head of WSDDN (Bilen and Vedaldi, 2016), with plug-ins and refinement stages."""

from collections.abc import Sequence

from torch import nn

from ..losses import image_loss, two_stream_scores
from ..parts import Bag, Head, Losses, Miner, Output, ScorePlugin, Sizes, register
from ..refinement import Refinement, small_linear


@register
class MIL(Head):
    """Multiple instance learning: a classification and a detection stream, trained on the image's tags.

    The streams' scores supervise a chain of refinement stages, which alone are used at test time.

    Args:
        sizes: the number of classes and the width of the proposals' features.
        miner: picks each stage's pseudo boxes.
        plugins: adjust the streams' logits, in order.
        stages: the number of refinement stages; 0 is plain WSDDN.
        first_stage_weight: the weight of the first stage's losses.
        image_loss_weight: the weight of the streams' loss.
        stream_lr_factor: the streams' learning rate, as a fraction of the model's.
        few_classes: with at most so many classes, a background logit joins the softmax over classes.
        regression_branch: add one more stage, which also regresses boxes.
        regress_stages: let every stage regress boxes.
    """

    def __init__(
        self,
        sizes: Sizes,
        miner: Miner,
        plugins: Sequence[ScorePlugin],
        *,
        stages: int = 3,
        first_stage_weight: float = 3.0,
        image_loss_weight: float = 1.0,
        stream_lr_factor: float = 1.0,
        few_classes: int = 9,
        regression_branch: bool = False,
        regress_stages: bool = False,
    ):
        super().__init__()
        if not sizes.features:
            raise ValueError("the MIL head needs proposal features: set MODEL.ROI_BOX_HEAD.NUM_FC above 0")
        self.image_loss_weight = image_loss_weight
        # Among few classes and no background, one class ends up standing for the background.
        self.background = sizes.classes <= few_classes
        self.streams = small_linear(sizes.features, 2 * sizes.classes)
        self.streams.lr_factor = stream_lr_factor  # type: ignore[assignment]
        if self.background:  # each class starts at about 1 in 20, as it does on VOC
            nn.init.constant_(self.streams.bias[: sizes.classes], -3.0)
        self.plugins = nn.ModuleList(plugins)
        stages += regression_branch
        regressing = stages if regress_stages else int(regression_branch)
        self.refinement = (
            Refinement(sizes.features, sizes.classes, miner, stages, regressing, first_stage_weight)
            if stages
            else None
        )

    def forward(self, bag: Bag) -> Output:
        if bag.labels is None and self.refinement:
            return self.refinement(bag, bag.features, None)  # the streams only supervise

        logits = self.streams(bag.features).unflatten(1, (2, -1)).transpose(0, 1)
        losses: Losses = {}
        for plugin in self.plugins:
            logits, more = plugin(bag, logits)
            _add_losses(losses, more)
        scores = two_stream_scores(logits.detach(), self.background)
        if bag.labels is None:
            return Output(scores)

        output = self.refinement(bag, bag.features, scores) if self.refinement else Output(scores)
        tag_loss = self.image_loss_weight * image_loss(logits, bag.labels, self.background)
        _add_losses(losses, {"loss_image": tag_loss})
        _add_losses(output.losses, losses)
        return output


def _add_losses(losses: Losses, more: Losses) -> None:
    """Losses of the same name are summed, so that none is dropped."""
    for name, loss in more.items():
        losses[name] = losses[name] + loss if name in losses else loss
