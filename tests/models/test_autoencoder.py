import torch

from helios.models.autoencoder import PixelUnshuffleAutoencoder
from helios.models.ops import denormalize_image, normalize_image


def test_autoencoder_and_normalization_round_trip():
    image, autoencoder = torch.rand(1, 3, 8, 8), PixelUnshuffleAutoencoder()
    torch.testing.assert_close(denormalize_image(autoencoder.decode(autoencoder.encode(normalize_image(image)))), image)
