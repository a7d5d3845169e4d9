import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from helios.runtime.resampling import compute_bands


@given(st.integers(1, 700), st.integers(1, 700), st.integers(1, 40))
def test_bands_equal_torch_interpolation(input_size, output_size, band_size):
    rows = np.random.default_rng(0).random((input_size, 4))
    for mode in ("bilinear", "bicubic"):
        bands = compute_bands(input_size, output_size, mode, band_size)
        expected = torch.nn.functional.interpolate(
            torch.from_numpy(rows)[None, None], (output_size, 4), mode=mode, antialias=mode == "bicubic"
        )
        actual = np.concatenate([band.weights @ rows[band.sources] for band in bands])
        np.testing.assert_allclose(actual, expected[0, 0], atol=1e-5)
