"""The autoencoder's default encoder and decoder, made of torch's own layers."""

import math
from itertools import pairwise

import torch
from torch import nn

_UPSCALE = 2
_SMALLEST_SIDE = 4


def default_pair(
    n_channels: int, side: int, latent_size: int, width: int
) -> tuple[nn.Sequential, nn.Sequential]:
    # Tokens are embedded in few channels, and each downsampling keeps all the values. Packing
    # tokens is then nearly linear, and is learnt in a fraction of the steps.
    embedded = max(4, n_channels.bit_length(), math.ceil(latent_size / side**2))
    widths = [embedded, embedded]  # the first downsampling only undoes the upscaling
    while side % 2 == 0 and side > _SMALLEST_SIDE:
        side //= 2
        widths.append(min(4 * widths[-1], max(4 * width, math.ceil(latent_size / side**2))))
    bottom = (widths[-1], side, side)

    embedding = nn.Conv2d(n_channels, embedded, 1, bias=False)
    nn.init.orthogonal_(embedding.weight, math.sqrt(n_channels / embedded))
    down: list[nn.Module] = [embedding, nn.Upsample(scale_factor=_UPSCALE)]
    up: list[nn.Module] = [nn.AvgPool2d(_UPSCALE), *_read_out(embedded, width, n_channels)]
    for narrow, wide in pairwise(widths):
        halving = nn.Conv2d(narrow, wide, 2, 2, bias=False)
        doubling = nn.ConvTranspose2d(wide, narrow, 2, 2, bias=False)
        _start_as_inverses(halving.weight, doubling.weight)
        down, up = [*down, *_block(halving)], [*_block(doubling), *up]
    squeeze = nn.Linear(math.prod(bottom), latent_size)
    expand = nn.Linear(latent_size, math.prod(bottom))
    _start_as_inverses(squeeze.weight, expand.weight.T)

    encoder = nn.Sequential(*down, nn.Flatten(), squeeze)
    decoder = nn.Sequential(expand, nn.Unflatten(1, bottom), *up)
    for network in (encoder, decoder):
        network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return encoder, decoder


def _read_out(channels: int, width: int, tokens: int) -> list[nn.Module]:
    """Build the output layers.

    Telling many tokens apart from few channels needs a wide layer and large logits.
    """
    norm, head = nn.BatchNorm2d(width), nn.Conv2d(width, tokens, 1)
    nn.init.constant_(norm.weight, 4)
    nn.init.constant_(head.get_parameter("bias"), -math.log(tokens) - 2)  # nearly all targets are 0
    return [nn.Conv2d(channels, width, 1, bias=False), norm, nn.ReLU(inplace=True), head]


def _block(convolution: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
    """Add a norm and a PReLU, which starts as the identity and learns any nonlinearity."""
    channels = convolution.out_channels
    return [convolution, nn.BatchNorm2d(channels), nn.PReLU(channels, init=1.0)]


def _start_as_inverses(forth: torch.Tensor, back: torch.Tensor) -> None:
    """Initialise two layers as each other's inverses.

    With torch's default weights, the model predicts the commonest token for hundreds of steps.
    """
    with torch.no_grad():
        back.copy_(nn.init.orthogonal_(forth))
