"""One step of each phase of the paper preset at full size, and its memory: `python tools/paper_step.py`.

The base model is Stable Diffusion 2's architecture with random weights. The run needs about 40 GB of disk.
"""

import sys
import tempfile
import time
from pathlib import Path

import psutil
import typer
from baselines import build_stable_diffusion_2
from diffusers import DDIMScheduler
from PIL import Image

from helios.data.table import write_table
from helios.methods.helios.training.config import TrainPhaseConfig, load_config

EXAMPLE = Path(__file__).parents[1] / "examples" / "street.jpg"


def save_base_model(directory: Path) -> None:
    scheduler = DDIMScheduler(1000, 0.00085, 0.012, "scaled_linear", prediction_type="v_prediction")
    for name, part in zip(("vae", "unet", "scheduler"), (*build_stable_diffusion_2(), scheduler), strict=True):
        part.save_pretrained(directory / name)


def measure_stage(directory: Path, stage: str, overrides: list[str]) -> None:
    """Print each phase's peak memory, from the creation of its directory to that of the next phase's."""
    phases, run = getattr(load_config("paper", overrides), stage), directory / "run"
    options = ["--stage", stage, "--config", "paper", "--data", directory / "manifest.csv", "--out", run]
    options += [part for override in overrides for part in ("--set", override)]
    process, peaks = psutil.Popen([Path(sys.executable).with_name("helios-train"), *options]), dict.fromkeys(phases, 0)
    while process.poll() is None:
        if started := [name for name in phases if (run / stage / name).exists()]:
            peaks[started[-1]] = max(peaks[started[-1]], process.memory_info().rss)
        time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"the {stage} stage failed")
    for name, peak in peaks.items():
        print(f"| {name} | {peak / 1e9:.1f} |", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        save_base_model(directory / "base")
        Image.open(EXAMPLE).point(lambda level: level // 6).save(directory / "night.jpg")
        write_table(directory / "manifest.csv", ("image", "altitude"), [(EXAMPLE, 30), (directory / "night.jpg", -20)])
        overrides = [f"model.base={directory / 'base'}", "teacher=classical", "workers=0", "shown=0", "model.steps=[2]"]
        overrides += ["model.estimator.steps=1", "albedo.variants={sources: 1, night: 1, day: 0}"]
        config = load_config("paper", overrides)
        for stage in ("albedo", "relight"):
            trained = [name for name, phase in getattr(config, stage).items() if isinstance(phase, TrainPhaseConfig)]
            overrides += [f"{stage}.{name}={{steps: 1, accumulate: 1}}" for name in trained]
        print("| phase | peak resident GB |\n|---|---|")
        for stage in ("albedo", "relight"):
            measure_stage(directory, stage, overrides)


if __name__ == "__main__":
    typer.run(main)
