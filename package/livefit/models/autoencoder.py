"""An autoencoder over any encoder and decoder, with a default pair for grids of tokens."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from livefit.arrays.numbers import is_whole, plain, require
from livefit.errors import DataError, OptionError
from livefit.models.networks.autoencoder import default_pair
from livefit.models.optimizers import OptimizerChoice, checked_optimizer, make_optimizer, scheduled
from livefit.models.rebuilding import recipe_from_arguments, recipe_from_networks
from livefit.models.stored_loss import take_stored_loss
from livefit.models.values.targets import Loss, is_one_hot

_ADVICE = "For a SequenceDataset, pass n_channels=dataset.vocabulary_size and side=dataset.side."


class Autoencoder(LightningModule):
    """An autoencoder that trains `decoder(encoder(x))` to give logits for `x`.

    Without an encoder and a decoder, it builds a default pair for samples of shape (n_channels,
    side, side). It logs `train_loss` and `val_loss`. For one-hot samples it also logs
    `train_accuracy` and `val_accuracy`, over the cells that hold a token.

    Args:
        encoder: A module that maps a batch to its latents.
        decoder: A module that maps latents back to the batch's shape.
        loss_fn: A function of (prediction, target). The default is binary cross entropy with
            logits, which needs targets from 0 to 1.
        learning_rate: The peak rate. The rate warms up, holds, and decays to the end of the run.
        n_channels: The channels of a sample, for the default pair.
        side: The height and width of a sample, for the default pair.
        latent_size: The length of the default pair's latent vector.
        width: The channels of the default pair's last hidden layer.
        optimizer: A name in `torch.optim`, or a dict such as `{"kind": "sgd", "momentum": 0.9}`.
            The default is Adam.

    Example:
        >>> model = lf.Autoencoder(n_channels=3, side=8, latent_size=16)
        >>> model.encode(torch.zeros(2, 3, 8, 8)).shape
        torch.Size([2, 16])
    """

    _seen: str | None = None
    """What the host has found the training batch to hold, if it is fit for the loss."""

    def __init__(
        self,
        encoder: nn.Module | None = None,
        decoder: nn.Module | None = None,
        loss_fn: Loss | None = None,
        learning_rate: float = 5e-3,
        *,
        n_channels: int | None = None,
        side: int | None = None,
        latent_size: int = 64,
        width: int = 64,
        optimizer: OptimizerChoice = None,
    ) -> None:
        super().__init__()
        self._sizes: dict[str, int] = {}
        if encoder is None and decoder is None:
            sizes = plain({"n_channels": n_channels, "side": side})
            sizes |= plain({"latent_size": latent_size, "width": width})
            for name, size in sizes.items():
                require(is_whole(size), name, size, "a positive whole number", _ADVICE)
            self._sizes = sizes
            encoder, decoder = default_pair(**self._sizes)
        if not isinstance(encoder, nn.Module) or not isinstance(decoder, nn.Module):
            raise OptionError(
                f"encoder and decoder must both be torch modules, but are {encoder!r:.40} and "
                f"{decoder!r:.40}. For the default pair, leave both out, and pass n_channels= "
                "and side=."
            )
        self.encoder, self.decoder = encoder, decoder
        self.loss_fn = loss_fn
        self.learning_rate = plain(learning_rate)
        self.optimizer = checked_optimizer(optimizer)

    @property
    def arguments(self) -> dict[str, Any] | None:
        """The arguments that rebuild this architecture, or None for the user's own networks."""
        settings = {"learning_rate": self.learning_rate, "optimizer": self.optimizer}
        return {**self._sizes, **settings} if self._sizes else None

    def encode(self, inputs: Tensor) -> Tensor:
        """Return the latents of a batch of samples."""
        if self._sizes:
            channels, side = self._sizes["n_channels"], self._sizes["side"]
            if inputs.shape[1:] != (channels, side, side):
                raise DataError(
                    f"This Autoencoder needs inputs of shape (batch, {channels}, {side}, {side}), "
                    f"but got {tuple(inputs.shape)}. Set n_channels and side to fit the data; "
                    "make one sample a batch with sample[None]."
                )
            inputs = inputs.to(self.dtype, memory_format=torch.channels_last)
        return self.encoder(inputs)

    def decode(self, latents: Tensor) -> Tensor:
        """Return the logits of the samples that a batch of latents stands for."""
        return self.decoder(latents)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.decode(self.encode(inputs))

    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        """Compute `loss_fn`, or by default binary cross entropy with logits."""
        if self.loss_fn is not None:
            return self.loss_fn(prediction, target)
        if prediction.shape != target.shape:
            raise DataError(
                f"The decoder gives batches of shape {tuple(prediction.shape)}, but the encoder "
                f"was given {tuple(target.shape)}. Make the decoder restore that shape."
            )
        if not (self._seen or _is_in_range(target)):
            raise DataError(
                f"The default loss needs values from 0 to 1, but these run from {target.min():.3g} "
                f"to {target.max():.3g}. Scale them, or pass loss_fn=torch.nn.MSELoss()."
            )
        target = target if target.is_floating_point() else target.to(prediction.dtype)
        return nn.functional.binary_cross_entropy_with_logits(prediction, target)

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        """Look at a training batch while that makes no GPU wait."""
        self._seen = None
        if self.training and type(self) is Autoencoder:
            with suppress(DataError):  # the step raises it
                target = _inputs_and_target(batch)[1]
                if target.is_cpu and (self.loss_fn is not None or _is_in_range(target)):
                    self._seen = "tokens" if is_one_hot(target) else "values"
        return batch

    def training_step(self, batch: Any, batch_idx: int) -> dict[str, Tensor]:
        return self._step(batch, "train")

    def on_train_end(self) -> None:
        self._seen = None

    def livefit_can_replay(self, batch: Any) -> object:
        return self._seen or type(self) is not Autoencoder

    def validation_step(self, batch: Any, batch_idx: int) -> dict[str, Tensor]:
        return self._step(batch, "val")

    def test_step(self, batch: Any, batch_idx: int) -> dict[str, Tensor]:
        return self._step(batch, "test")

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        return self(_inputs_and_target(batch)[0])

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        take_stored_loss(self, checkpoint)

    def configure_optimizers(self) -> Any:
        choice = self.optimizer or {"kind": "adam", "betas": (0.9, 0.95)}
        return scheduled(self, make_optimizer(choice, self.parameters(), self.learning_rate))

    def livefit_recipe(self) -> tuple[Any, ...] | None:
        if type(self) is not Autoencoder:
            return None
        if self.arguments:
            return recipe_from_arguments(self)
        return recipe_from_networks(self, self.encoder, self.decoder)

    def _step(self, batch: Any, stage: str) -> dict[str, Tensor]:
        inputs, target = _inputs_and_target(batch)
        prediction = self(inputs)
        loss, sync = self.loss(prediction, target), stage != "train"
        self.log(f"{stage}_loss", loss, batch_size=len(target), sync_dist=sync)
        are_tokens = self._seen == "tokens" if self._seen else is_one_hot(target)
        if prediction.shape == target.shape and are_tokens:
            occupied, tokens = target.max(1)
            count = (occupied > 0).sum()
            right = ((prediction.detach().max(1).indices == tokens) & (occupied > 0)).sum()
            # Weighted by tokens, so that an epoch's mean does not depend on its batches.
            weight, accuracy = int(count) if sync else len(target), right / count.clamp(min=1)
            self.log(f"{stage}_accuracy", accuracy, batch_size=weight, sync_dist=sync)
        return {"loss": loss, "prediction": prediction.detach(), "target": target}

    def livefit_preview(self, batch: Any) -> Mapping[str, Tensor | bool]:
        """Return images for the dashboard, of token ids or else of the first channel."""
        inputs, target = _inputs_and_target(batch)
        batches = {"input": inputs, "target": target, "prediction": self(inputs)}
        if target.ndim == 4 and is_one_hot(target):
            ids = {name: each.argmax(1).float() for name, each in batches.items()}
            empty = target.sum(1) == 0
            return {"labels": True, **{n: i.masked_fill(empty, torch.nan) for n, i in ids.items()}}
        if self.loss_fn is None or isinstance(self.loss_fn, nn.BCEWithLogitsLoss):
            batches["prediction"] = batches["prediction"].sigmoid()
        return {name: each[:, 0] if each.ndim > 3 else each for name, each in batches.items()}


def _is_in_range(target: Tensor) -> bool:
    return not (target.min() < 0 or target.max() > 1)


def _inputs_and_target(batch: Any) -> tuple[Tensor, Tensor]:
    """Unpack a batch.

    A second item of the input's shape is the target, as in denoising. Any other, such as a label,
    is ignored.
    """
    inputs, *others = batch if isinstance(batch, list | tuple) else [batch]
    if not isinstance(inputs, Tensor):
        raise DataError(
            f"Autoencoder trains on tensors, but the batch holds a {type(inputs).__name__}. "
            "Make the dataset return one array per sample."
        )
    has_target = others and getattr(others[0], "shape", None) == inputs.shape
    return inputs, others[0] if has_target else inputs
