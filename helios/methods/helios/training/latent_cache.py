"""A disk cache of a VAE's latents of the training frames and labels."""

import hashlib
from pathlib import Path

import torch
from torch import Tensor

from helios.core.distributed import get_distributed_state
from helios.core.files import hash_values
from helios.models.autoencoder import Autoencoder
from helios.models.checkpoint import read_tensors, write_tensors


class CachedAutoencoder(Autoencoder):
    """A file's name is a hash of the pixels and of the VAE's `fingerprint`, so no entry can be stale."""

    def __init__(self, autoencoder: Autoencoder, directory: Path, fingerprint: str) -> None:
        super().__init__()
        self.autoencoder, self.directory, self.fingerprint = autoencoder, directory, fingerprint
        self.channels, self.stride = autoencoder.channels, autoencoder.stride

    def encode_frame(self, frame: Tensor) -> Tensor:
        name = hash_values(
            self.fingerprint, frame.shape, hashlib.sha256(frame.contiguous().cpu().numpy().data).digest()
        )
        path = self.directory / name[:2] / f"{name}.safetensors"
        if path.exists():
            return read_tensors(path, "run")["latent"].to(frame.device)
        latent = self.autoencoder.encode(frame).contiguous()
        write_tensors(path, {"latent": latent}, "run", get_distributed_state().process_index)
        return latent

    def encode(self, normalized: Tensor) -> Tensor:
        return torch.cat([self.encode_frame(frame) for frame in normalized.split(1)])

    def decode(self, latent: Tensor) -> Tensor:
        return self.autoencoder.decode(latent)
