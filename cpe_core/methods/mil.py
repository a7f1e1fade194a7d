"""The two-stream head of WSDDN (Bilen and Vedaldi, 2016), with plug-ins and refinement stages."""

from collections.abc import Sequence

from torch import nn

from ..losses import image_loss, two_stream_scores
from ..parts import Bag, Head, Losses, Miner, Output, ScorePlugin, Sizes, register
from ..refinement import Refinement, small_linear


@register
class MIL(Head):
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
            return self.refinement(bag, bag.features, None)  # the streams only teach

        logits = self.streams(bag.features).unflatten(1, (2, -1)).transpose(0, 1)
        losses: Losses = {}
        for plugin in self.plugins:
            logits, more = plugin(bag, logits)
            losses |= more
        scores = two_stream_scores(logits.detach(), self.background)
        if bag.labels is None:
            return Output(scores)

        output = self.refinement(bag, bag.features, scores) if self.refinement else Output(scores)
        losses["loss_image"] = self.image_loss_weight * image_loss(logits, bag.labels, self.background)
        output.losses |= losses
        return output
