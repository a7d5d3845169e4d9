"""The forward diffusion process, and DDIM sampling."""

from collections.abc import Callable, Iterable

import torch
from diffusers import DDIMScheduler
from torch import Tensor, nn

NUM_TRAIN_TIMESTEPS = 1000
PREDICTION_TYPES = ("epsilon", "v_prediction", "sample")


def compute_timesteps(num_inference_steps: int) -> list[int]:
    """Return descending timesteps with trailing spacing: the first is always the terminal timestep."""
    return [round(NUM_TRAIN_TIMESTEPS * step / num_inference_steps) - 1 for step in range(num_inference_steps, 0, -1)]


def sample_timesteps(step_counts: Iterable[int], batch: Tensor) -> Tensor:
    """Draw (B,) timesteps for `batch`, uniformly from those that sampling with any of `step_counts` visits."""
    visited = torch.tensor(sorted({t for count in step_counts for t in compute_timesteps(count)}))
    return visited[torch.randint(len(visited), (len(batch),))].to(batch.device)


class NoiseScheduler(nn.Module):
    """A schedule with zero terminal SNR, so that the source's brightness cannot leak into the sample.

    A `base` scheduler keeps its betas, and its network gets pure noise at the terminal timestep: rescaled betas would
    make an epsilon prediction uninformative there. Without `base`, the betas are Stable Diffusion's, rescaled, and
    the network predicts the original sample from zeros at the terminal timestep, so one step is deterministic.
    """

    sqrt_alphas_cumprod: Tensor
    base_sqrt_alphas_cumprod: Tensor  # the values that the network's prediction assumes

    def __init__(self, base: DDIMScheduler | None = None) -> None:
        super().__init__()
        options = {"beta_schedule": "scaled_linear", "rescale_betas_zero_snr": True, "prediction_type": "sample"}
        scheduler = base or DDIMScheduler(NUM_TRAIN_TIMESTEPS, 0.00085, 0.012, **options)
        self.prediction_type, self.zero_terminal_input = scheduler.config.prediction_type, base is None
        values = scheduler.alphas_cumprod.sqrt().view(-1, 1, 1, 1)
        self.register_buffer("base_sqrt_alphas_cumprod", values, persistent=False)
        self.register_buffer("sqrt_alphas_cumprod", torch.cat([values[:-1], 0 * values[-1:]]), persistent=False)

    def predict_original_sample(self, noisy_sample: Tensor, t: Tensor, prediction: Tensor) -> Tensor:
        """Convert the network's `prediction` for `noisy_sample` at timesteps `t` (B,) to x_0."""
        if self.prediction_type == "sample":
            return prediction
        alpha = self.base_sqrt_alphas_cumprod[t]
        noise = (1 - alpha**2).sqrt() * prediction
        return (noisy_sample - noise) / alpha if self.prediction_type == "epsilon" else alpha * noisy_sample - noise

    def add_noise(self, original_sample: Tensor, t: Tensor, noise: Tensor | None = None) -> Tensor:
        """Return x_t for timesteps `t` (B,). `noise` defaults to a new standard normal draw."""
        noise = torch.randn(original_sample.shape, device=t.device) if noise is None else noise
        alpha = self.sqrt_alphas_cumprod[t]
        noisy_sample = alpha * original_sample + (1 - alpha**2).sqrt() * noise
        return noisy_sample * (alpha > 0) if self.zero_terminal_input else noisy_sample

    def sample(
        self, predict: Callable[[Tensor, Tensor], Tensor], shape: tuple[int, ...], num_inference_steps: int, seed: int
    ) -> Tensor:
        """Run DDIM (eta = 0) with `predict(x_t, t) -> x_0`, and return x_0 with shape `shape`.

        All batch elements share the initial noise from `seed`, so the output is independent of the batch size.
        """
        device = self.sqrt_alphas_cumprod.device
        original_sample = torch.zeros(shape, device=device)
        if num_inference_steps == 1 and self.zero_terminal_input:
            return predict(original_sample, torch.full(shape[:1], NUM_TRAIN_TIMESTEPS - 1, device=device))
        noise = torch.randn(shape[1:], generator=torch.Generator().manual_seed(seed)).to(device)
        for timestep in compute_timesteps(num_inference_steps):
            t = torch.full(shape[:1], timestep, device=device)
            noisy_sample, alpha = self.add_noise(original_sample, t, noise), self.sqrt_alphas_cumprod[t]
            original_sample = predict(noisy_sample, t)
            if timestep < NUM_TRAIN_TIMESTEPS - 1:
                noise = (noisy_sample - alpha * original_sample) / (1 - alpha**2).sqrt()
        return original_sample
