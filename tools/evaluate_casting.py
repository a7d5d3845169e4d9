"""The table of docs/lume-palette.md: `python tools/evaluate_casting.py SCENES MODEL...`."""

from pathlib import Path

import numpy as np
import torch
import typer

from helios import Relighter
from helios.evaluation.bootstrap import bootstrap_mean, sample_weights
from helios.evaluation.casting import Method, score_methods
from helios.evaluation.extractors import Dinov2
from helios.media.color import decode_srgb, encode_srgb
from helios.methods.lume import load_caster
from helios.multiview.compositing import compute_albedo_gain, reflect_light


def main(directory: Path, models: list[str], dinov2: str = "facebook/dinov2-small") -> None:
    """Score `models` and the baselines on `directory/val`. The last column compares each with the first model."""
    relighter = Relighter()

    def relight_physically(view: np.ndarray, lighting_map: np.ndarray) -> np.ndarray:
        return encode_srgb(reflect_light(view, compute_albedo_gain(view, relighter.albedo(view)), lighting_map))

    methods: dict[str, Method] = {
        "unchanged input": lambda views, maps: views,
        "source × map": lambda views, maps: [encode_srgb(decode_srgb(x) * y) for x, y in zip(views, maps, strict=True)],
        "physical": lambda views, maps: list(map(relight_physically, views, maps)),
    }
    methods |= {name: load_caster(name) for name in models}
    scores = score_methods(methods, directory, Dinov2(dinov2, torch.device("cpu")))
    reference = scores[models[0]]["psnr"]
    weights = sample_weights(list(map(str, range(len(reference)))), seed=0).double()
    print("| | PSNR | SSIM | perceptual | warped MSE × 1000 | PSNR difference |\n|---|---|---|---|---|---|")
    for name, metrics in scores.items():
        psnr, ssim, perceptual, warped_mse = (values.mean() for values in metrics.values())
        gap = bootstrap_mean(name, torch.from_numpy(metrics["psnr"] - reference), weights)
        interval = f"{gap.value:+.2f} ({gap.low:+.2f}, {gap.high:+.2f})" if gap.low is not None else ""
        print(f"| {name} | {psnr:.2f} | {ssim:.3f} | {perceptual:.3f} | {1000 * warped_mse:.2f} | {interval} |")


if __name__ == "__main__":
    typer.run(main)
