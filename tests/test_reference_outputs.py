"""The bundled model's output for the example image. After replacing the weights, run this file to rewrite it."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from helios import Relighter

EXAMPLE_IMAGE = Path(__file__).parents[1] / "examples" / "street.jpg"
REFERENCE_DIRECTORY = Path(__file__).parent / "fixtures" / "reference"
STRIDE = 13  # coprime with the model's scale factors, so the samples cover every phase of its grids
CASES = {
    "noon": {"sun": 30},
    "sunset": {"sun": 3},
    "dusk": {"sun": -5},
    "night": {"sun": -12},
    "dim-lights": {"sun": -20, "lights": 0.3},
    "no-headlamps": {"sun": -20, "headlamps": False},
}


def sample_output(relighter, case):
    return np.asarray(relighter(Image.open(EXAMPLE_IMAGE), **CASES[case]))[::STRIDE, ::STRIDE]


@pytest.fixture(scope="module")
def bundled_relighter():
    return Relighter(device="cpu")


def assert_matches(output, path):
    error = np.abs(output - np.asarray(Image.open(path), int))
    assert error.max() <= 1
    assert error.mean() < 0.02  # rounding may differ between CPUs, but only for a few pixels


@pytest.mark.parametrize("case", CASES)
def test_bundled_model_matches_reference(bundled_relighter, case):
    assert_matches(sample_output(bundled_relighter, case), REFERENCE_DIRECTORY / f"{case}.png")


def test_model_directory_of_0_2_0_gives_the_pictures_of_0_2_0():
    relighter = Relighter("compact-0.2.0", "cpu")
    for case in ("noon", "night"):
        assert_matches(sample_output(relighter, case), REFERENCE_DIRECTORY / f"{case}-0.2.0.png")


if __name__ == "__main__":
    for case in CASES:
        Image.fromarray(sample_output(Relighter(device="cpu"), case)).save(REFERENCE_DIRECTORY / f"{case}.png")
