"""95% intervals for votes, which are correlated within a participant. They hold from two participants up.

A bootstrap over so few clusters is far too narrow. These use Student's t, and are never narrower than the interval for
independent votes.
"""

import numpy as np
from scipy.special import betaincinv, expit, stdtrit

type Interval = tuple[float, float] | tuple[None, None]

TAIL_PROBABILITY = 0.025


def compute_cluster_factors(vote_counts: np.ndarray) -> tuple[float, float]:
    """Return the bias correction of a cluster variance, and the t quantile, for participants with `vote_counts` (P,).

    Both use Kish's effective count, since participants who left early add little.
    """
    count = vote_counts.sum() ** 2 / np.square(vote_counts).sum()
    return count / (count - 1), stdtrit(max(count - 1, 1), 1 - TAIL_PROBABILITY)


def compute_rate_interval(successes: np.ndarray, totals: np.ndarray) -> Interval:
    """Return the interval of a rate from each participant's `successes` (P,) in `totals` (P,) trials.

    This is a Clopper–Pearson interval at the effective sample size, as in Korn and Graubard's method. The variance
    includes one more participant, with a rate of 1/2, so that a few who agree do not stand for everyone.
    """
    successes, totals = successes[totals > 0], totals[totals > 0]
    if len(totals) < 2:
        return None, None
    rate, (correction, quantile) = successes.sum() / totals.sum(), compute_cluster_factors(totals)
    successes, totals = np.append(successes, totals.mean() / 2), np.append(totals, totals.mean())
    smoothed = successes.sum() / totals.sum()
    variance = correction * np.square(successes - smoothed * totals).sum() / totals.sum() ** 2
    vote_variance, vote_count = smoothed * (1 - smoothed), totals[:-1].sum()
    size = vote_variance / max(variance, vote_variance / vote_count)
    size *= (stdtrit(vote_count - 1, 1 - TAIL_PROBABILITY) / quantile) ** 2
    low = betaincinv(size * rate, size * (1 - rate) + 1, TAIL_PROBABILITY) if rate > 0 else 0
    high = betaincinv(size * rate + 1, size * (1 - rate), 1 - TAIL_PROBABILITY) if rate < 1 else 1
    return float(low), float(high)


def compute_strength_intervals(strengths: np.ndarray, wins: np.ndarray, prior: np.ndarray) -> list[Interval]:
    """Return the interval of each of the Bradley–Terry `strengths` (M,), from their sandwich variance.

    `wins` (P, M, M) holds each participant's counts, and `prior` (M, M) those that the fit added.
    """
    probabilities, games = expit(strengths[:, None] - strengths), wins + wins.transpose(0, 2, 1)
    weights = (games.sum(0) + 2 * prior) * probabilities * probabilities.T
    covariance = np.linalg.pinv(np.diag(weights.sum(1)) - weights, rtol=1e-10, hermitian=True)
    influences = (wins - games * probabilities).sum(2) @ covariance
    intervals: list[Interval] = []
    for index, (strength, vote_counts) in enumerate(zip(strengths, games.sum(2).T, strict=True)):
        if np.count_nonzero(vote_counts) < 2:
            intervals.append((None, None))
            continue
        correction, quantile = compute_cluster_factors(vote_counts)
        variance = max(correction * np.square(influences[:, index]).sum(), covariance[index, index])
        margin = quantile * np.sqrt(variance)
        intervals.append((float(strength - margin), float(strength + margin)))
    return intervals
