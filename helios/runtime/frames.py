"""Any image that `Relighter` takes as upright arrays, for the steps that run in NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from helios.runtime.graph_backend import to_uint8_batch


def to_frames(image: Any) -> tuple[np.ndarray, Callable[[np.ndarray], Any]]:
    """Return `image` as (B, H, W, 3), uint8 or float32 in 0..1, and a function that converts such an array back."""
    if batch := to_uint8_batch(image):
        return batch
    import torch

    from helios.media.tensors import convert_dtype, to_batch_tensor

    pixels, restore_type = to_batch_tensor(image)
    dtype = torch.uint8 if pixels.dtype == torch.uint8 else torch.float32

    def convert_back(frames: np.ndarray) -> Any:
        planes = torch.from_numpy(frames).permute(0, 3, 1, 2)
        return restore_type(convert_dtype(planes, pixels.dtype).to(pixels.device))

    return convert_dtype(pixels.detach().cpu(), dtype).permute(0, 2, 3, 1).contiguous().numpy(), convert_back
