"""Cluster bootstrap: resampling whole sequences, whose frames are not independent, and 95% intervals."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass

import numpy as np
import torch
from torch import Tensor

RESAMPLE_COUNT = 200


@dataclass(frozen=True)
class MetricResult:
    """An estimate with its 95% interval. The field names are keys of results.json."""

    label: str
    value: float
    low: float | None  # None if there is only one sequence to resample
    high: float | None
    n: int  # frames or, for AP, ground-truth boxes
    inflated: bool = False


def serialize_results(results: MetricResult | Mapping) -> dict:
    """Convert a result, or nested mappings of results, to JSON values. A value that is not finite becomes null."""
    if isinstance(results, Mapping):
        return {key: serialize_results(value) for key, value in results.items()}
    return asdict(results) | {"value": results.value if math.isfinite(results.value) else None}


def sample_weights(sequences: list[str], seed: int) -> Tensor:
    """Return (1 + RESAMPLE_COUNT, N) draw counts of the N frames with these sequence ids. Row 0 is the set itself."""
    ids, indices = np.unique(sequences, return_inverse=True)
    counts = np.random.default_rng(seed).multinomial(len(ids), np.full(len(ids), 1 / len(ids)), RESAMPLE_COUNT)
    draws = counts[:, indices] if len(ids) > 1 else np.empty((0, len(indices)))
    return torch.from_numpy(np.vstack([np.ones(len(indices)), draws])).float()


def summarize_resamples(label: str, values: Tensor, n: int) -> MetricResult:
    """Return `values[0]` as the estimate, with the percentile interval of the finite `values[1:]`."""
    draws = values.view(-1)[1:].double()
    draws = draws[draws.isfinite()]
    low, high = draws.quantile(draws.new_tensor([0.025, 0.975])).tolist() if len(draws) else (None, None)
    return MetricResult(label, float(values.view(-1)[0]), low, high, n)


def bootstrap_mean(label: str, values: Tensor, weights: Tensor) -> MetricResult:
    """Return the mean of `values` (N,), with its interval under `weights` (R, N)."""
    return summarize_resamples(label, weights @ values / weights.sum(1), len(values))
