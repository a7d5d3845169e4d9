import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from helios.models.scheduler import NoiseScheduler, compute_timesteps


def test_scheduler_leaves_no_signal_at_terminal_timestep():
    torch.manual_seed(1)
    original = torch.full((2, 1, 32, 32), 5.0)
    last, early = NoiseScheduler().add_noise(original, torch.tensor([999, 10]))
    assert not last.any()
    assert early.mean() == pytest.approx(5, abs=0.1)


@given(st.integers(1, 1000))
def test_scheduler_timesteps_descend_from_terminal(steps):
    visited = compute_timesteps(steps)
    assert visited == sorted(set(visited), reverse=True)
    assert (len(visited), visited[0]) == (steps, 999) and visited[-1] >= 0


@pytest.mark.parametrize("steps", [2, 7, 61])
def test_scheduler_keeps_noise_constant_for_exact_predictor(steps):
    scheduler, original, noises = NoiseScheduler(), torch.rand(1, 3, 4, 4), []

    def predict(noisy, t):
        noises.append(
            (noisy - scheduler.sqrt_alphas_cumprod[t] * original) / (1 - scheduler.sqrt_alphas_cumprod[t] ** 2).sqrt()
        )
        return original

    scheduler.sample(predict, original.shape, steps, seed=3)
    for noise in noises[1:]:
        torch.testing.assert_close(
            noise[0], torch.randn(3, 4, 4, generator=torch.Generator().manual_seed(3)), atol=1e-3, rtol=0
        )
