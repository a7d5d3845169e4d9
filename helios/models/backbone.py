"""ImageNet feature extractors from timm."""

from collections.abc import Iterable
from copy import deepcopy
from itertools import pairwise
from typing import Any, Self, cast

import timm
import torch
from torch import Tensor, nn

VIT_LEVEL_COUNT = 4
MAX_TOKEN_GRADIENT = 2  # relative to the median norm over an image's tokens


class TimmBackbone(nn.Module):
    """A timm ResNet up to stride 16. It starts frozen, and its batch norms always use their running statistics."""

    def __init__(self, name: str, pretrained: bool = False) -> None:
        super().__init__()
        self.net = cast(Any, timm.create_model(name, pretrained, features_only=True, out_indices=(1, 2, 3)))
        self.channels: list[int] = self.net.feature_info.channels()
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def fuse_batch_norms(self) -> None:
        """Fold each batch norm into the convolution before it, for inference. The result cannot be saved."""
        for parent in list(self.net.modules()):
            for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
                if isinstance(conv, nn.Conv2d) and type(norm) is nn.BatchNorm2d:
                    parent.add_module(conv_name, nn.utils.fuse_conv_bn_eval(conv, norm))
                    parent.add_module(norm_name, nn.Identity())

    def forward(self, normalized: Tensor) -> list[Tensor]:
        """Return the features of normalized images (B, 3, H, W) at strides 4, 8 and 16."""
        return self.net((2.75 * normalized - 0.3).contiguous(memory_format=torch.channels_last))


class ClipTokenGradient(torch.autograd.Function):
    """The identity on tokens (B, N, C), whose backward pass limits each token's norm to `MAX_TOKEN_GRADIENT`."""

    @staticmethod
    def forward(ctx: Any, tokens: Tensor) -> Tensor:
        return tokens.view_as(tokens)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        norms = gradient.float().norm(dim=2, keepdim=True)
        limit = MAX_TOKEN_GRADIENT * norms.sort(1).values[:, norms.shape[1] // 2, None]
        return gradient * (limit / (norms + 1e-20)).clamp(max=1).to(gradient.dtype)


def detach_queries_and_keys(qkv: Tensor) -> Tensor:
    queries, keys, values = qkv.chunk(3, 2)
    return torch.cat([queries.detach(), keys.detach(), values], 2)


class ViTBackbone(nn.Module):
    """A frozen timm vision transformer, for inputs of any size that its patches tile."""

    def __init__(self, name: str, pretrained: bool = False) -> None:
        super().__init__()
        self.net = cast(Any, timm.create_model(name, pretrained, num_classes=0, dynamic_img_size=True))
        self.requires_grad_(False)
        self.patch_size: int = self.net.patch_embed.patch_size[0]
        self.channels: list[int] = [self.net.embed_dim] * VIT_LEVEL_COUNT

    def copy_with_regularized_gradient(self) -> Self:
        """Return a copy with the same features, whose gradient varies less between batches.

        Its backward pass treats the attention weights as constants (Wei et al., 2022), and clips each token's gradient.
        """
        backbone = deepcopy(self)
        for block in backbone.net.blocks:
            block.attn.qkv.register_forward_hook(lambda module, inputs, qkv: detach_queries_and_keys(qkv))
        for layer in (*backbone.net.blocks, backbone.net.norm):
            layer.register_forward_pre_hook(lambda module, inputs: ClipTokenGradient.apply(*inputs))
        return backbone

    def crop_at_offset(self, x: Tensor, offset: Tensor) -> Tensor:
        """Crop one patch from the height and the width of `x`, starting at `offset` (2,) in 0..`patch_size`."""
        for dim in (2, 3):
            x = x.index_select(dim, offset[dim - 2] + torch.arange(x.shape[dim] - self.patch_size, device=x.device))
        return x

    def forward(self, normalized: Tensor) -> list[Tensor]:
        """Return the patch tokens of `VIT_LEVEL_COUNT` evenly spaced blocks, as feature maps."""
        blocks = [len(self.net.blocks) * (level + 1) // VIT_LEVEL_COUNT - 1 for level in range(VIT_LEVEL_COUNT)]
        return self.net.forward_intermediates(
            1.3 * normalized - 0.2, indices=blocks, norm=True, intermediates_only=True
        )


class ChannelNorm(nn.Module):
    """Gives each channel zero mean and unit variance over the features that it was fitted on."""

    mean: Tensor
    scale: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels, 1, 1))
        self.register_buffer("scale", torch.ones(channels, 1, 1))

    def fit(self, features: Tensor) -> None:
        std, mean = torch.std_mean(features.float(), (0, 2, 3))
        self.mean[:, 0, 0] = mean
        self.scale[:, 0, 0] = 1 / (std + 0.1 * std.mean() + 1e-4)

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean.to(features.dtype)) * self.scale.to(features.dtype)


class PyramidNorm(nn.ModuleList):
    """One `ChannelNorm` for each level of a backbone. Further levels of the input are ignored."""

    def __init__(self, channels: Iterable[int]) -> None:
        super().__init__(map(ChannelNorm, channels))

    def fit(self, levels: list[Tensor]) -> None:
        for norm, level in zip(self, levels, strict=False):
            norm.fit(level)  # type: ignore[operator]

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        return [norm(level) for norm, level in zip(self, levels, strict=False)]
