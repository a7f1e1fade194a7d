"""SAM 2.1-tiny (Ravi et al., 2024), prompted with points. It was trained on masks, and knows no classes."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .masks import Masks, distinct_masks

PIXEL_MEAN, PIXEL_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
CPU_POINTS = 8  # decoded at a time, which keeps them in the processor's cache


class Segmenter(nn.Module):
    """Three masks for each point: as a rule an object, a part of it, and a part of that.

    Args:
        side: images are stretched to a square of this many pixels, a multiple of 32. SAM was trained at
            1024. Masks have a quarter of it.
        dtype: the precision to work in.

    `sam` starts with random weights. It takes those of facebook/sam2.1-hiera-tiny.
    """

    def __init__(self, side: int, dtype: torch.dtype = torch.float32):
        super().__init__()
        from transformers import Sam2Config, Sam2Model  # slow to import

        config = Sam2Config()
        config.vision_config.backbone_config.image_size = [side, side]  # type: ignore[union-attr]
        config.vision_config.backbone_feature_sizes = [[side // n] * 2 for n in (4, 8, 16)]  # type: ignore[union-attr]
        config.prompt_encoder_config.image_size = side  # type: ignore[union-attr]
        self.side, self.dtype = side, dtype
        self.sam = Sam2Model(config).eval().requires_grad_(False)
        # The prompt encoder stays in float32, since it turns coordinates into fast waves.
        for module in (self.sam.vision_encoder, self.sam.mask_decoder):
            module.to(dtype)

    @torch.no_grad()
    def forward(self, image: Tensor, points: Tensor) -> Masks:
        """Distinct masks in a uint8 RGB `image` [H, W, 3], from `points` [P, 2] as x and y from 0 to 1."""
        return distinct_masks(*self.decode(self.embed(image), points))

    def embed(self, image: Tensor) -> list[Tensor]:
        """SAM's feature maps [1, K, side / n, side / n], for n of 4, 8 and 16."""
        pixels = image.to(self.sam.device).float()
        pixels = (pixels - pixels.new_tensor(PIXEL_MEAN)) / pixels.new_tensor(PIXEL_STD)
        pixels = F.interpolate(pixels.permute(2, 0, 1)[None], self.side, mode="bilinear", antialias=True)
        return self.sam.get_image_embeddings(pixels.to(self.dtype))

    def decode(self, embeddings: list[Tensor], points: Tensor) -> tuple[Tensor, Tensor]:
        """Mask logits [3 P, side / 4, side / 4], and each mask's predicted IoU [3 P].

        These are the results of Sam2Model's forward pass. That copies the feature maps for every point and
        mixes memory layouts, so on a CPU it takes about twice as long.
        """
        decoder, (fine, middle, coarse) = self.sam.mask_decoder, embeddings
        points = (points.to(coarse.device) * self.side)[None, :, None]
        prompts, no_mask = self.sam.prompt_encoder(points, torch.ones_like(points[..., 0]).int(), None, None)
        coarse, positions = (
            x.to(self.dtype, memory_format=torch.channels_last)
            for x in (coarse + no_mask, self.sam.get_image_wide_positional_embeddings())
        )
        # Each transposed convolution splits a cell in four. Here it is a linear layer, and the finer maps
        # are laid out to match: [cell, quarter, K] and [cell, quarter, quarter of that, K].
        grid, first, second = coarse.shape[3], decoder.upscale_conv1, decoder.upscale_conv2
        middle = middle.reshape(-1, grid, 2, grid, 2).permute(1, 3, 2, 4, 0).reshape(grid**2, 4, -1)
        fine = (
            fine.reshape(-1, grid, 2, 2, grid, 2, 2).permute(1, 4, 2, 5, 3, 6, 0).reshape(grid**2, 4, 4, -1)
        )
        middle, fine = middle + first.bias, fine + second.bias
        weight_1, weight_2 = (conv.weight.permute(2, 3, 1, 0).flatten(0, 2) for conv in (first, second))
        norm = decoder.upscale_layer_norm
        outputs = torch.cat(
            [decoder.obj_score_token.weight, decoder.iou_token.weight, decoder.mask_tokens.weight]
        )

        logits, quality = [], []
        for batch in prompts[0].to(self.dtype).split(CPU_POINTS if coarse.is_cpu else len(prompts[0])):
            count = len(batch)
            tokens = torch.cat([outputs.expand(count, -1, -1), batch], 1)[:, None]
            tokens, cells = decoder.transformer(tokens, coarse.expand(count, -1, -1, -1), positions, None)
            x = F.linear(cells, weight_1).view(count, *middle.shape).add_(middle)
            x = F.gelu(F.layer_norm(x, x.shape[-1:], norm.weight, norm.bias, norm.eps))
            x = F.gelu(F.linear(x, weight_2).view(count, *fine.shape).add_(fine))
            # Tokens: the object score, the IoU, the single mask, and then the three masks that are wanted.
            kernels = [decoder.output_hypernetworks_mlps[i](tokens[:, 0, 2 + i]) for i in (1, 2, 3)]
            masks = (torch.stack(kernels, 1) @ x.flatten(1, 3).mT).view(-1, grid, grid, 2, 2, 2, 2)
            logits.append(masks.permute(0, 1, 3, 5, 2, 4, 6).reshape(-1, 4 * grid, 4 * grid))
            quality.append(decoder.iou_prediction_head(tokens[:, 0, 1])[:, 1:].flatten())
        return torch.cat(logits), torch.cat(quality)
