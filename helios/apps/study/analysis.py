"""Win rates, fail rates and Bradley–Terry scores, with bootstrap intervals over participants."""

from collections import defaultdict
from collections.abc import Sequence

import choix
import numpy as np
import torch

from helios.apps.study.database import Vote
from helios.evaluation.bootstrap import MetricResult, bootstrap_mean, sample_weights, summarize_resamples
from helios.evaluation.tables import Section, Table, select_rows

type MethodResults = dict[str, dict[str, MetricResult]]  # by method, then by JSON key

ALL_TASKS = "all tasks"
PRIOR_WINS = 0.1  # added to both sides of every pair, so that a method that never loses has a finite score


def fit_bradley_terry(wins: np.ndarray) -> np.ndarray:
    """Return log-strengths (M,) with mean 0. `wins[i, j]` counts the times that method i beat method j."""
    return choix.ilsr_pairwise_dense(wins + PRIOR_WINS * (1 - np.eye(len(wins))), max_iter=10_000, tol=1e-6)


def score_votes(votes: Sequence[Vote]) -> MethodResults:
    """Return each method's results. Rates are over its trials; Bradley–Terry scores omit those where both failed."""
    methods = sorted({name for vote in votes for name in (vote.trial.left, vote.trial.right)})
    sides = torch.tensor([[methods.index(vote.trial.left), methods.index(vote.trial.right)] for vote in votes])
    failed = torch.tensor([vote.choice == "both_failed" for vote in votes])
    winners, losers = torch.where(torch.tensor([[vote.choice == "right"] for vote in votes]), sides.flip(1), sides).T
    weights, count = sample_weights([vote.participant for vote in votes], seed=0), len(methods)
    wins = torch.zeros(len(weights), count**2).index_add(1, winners * count + losers, weights * ~failed)
    scores = torch.from_numpy(np.stack(list(map(fit_bradley_terry, wins.view(-1, count, count).numpy())), 1))
    results = {}
    for index, method in enumerate(methods):
        shown = (sides == index).any(1)
        won, decided_count = (winners == index) & ~failed, int((shown & ~failed).sum())
        strength = scores[index] if decided_count else scores[index] * torch.nan
        results[method] = {
            "win_rate": bootstrap_mean("win rate ↑", won[shown].float(), weights[:, shown]),
            "fail_rate": bootstrap_mean("fail rate ↓", failed[shown].float(), weights[:, shown]),
            "bradley_terry": summarize_resamples("Bradley–Terry ↑", strength, decided_count),
        }
    return results


def analyze_study(votes: Sequence[Vote]) -> dict[str, dict[str, MethodResults]]:
    """Return the results by criterion and then by task. With several tasks, `ALL_TASKS` pools them."""
    groups = defaultdict[str, dict[str, list[Vote]]](lambda: defaultdict(list))
    for vote in sorted(votes, key=lambda vote: (vote.trial.criterion, vote.trial.task)):
        groups[vote.trial.criterion][vote.trial.task].append(vote)
    for tasks in groups.values():
        if len(tasks) > 1:
            tasks[ALL_TASKS] = [vote for task_votes in tasks.values() for vote in task_votes]
    return {criterion: {task: score_votes(v) for task, v in tasks.items()} for criterion, tasks in groups.items()}


def build_tables(results: dict[str, dict[str, MethodResults]]) -> list[Table]:
    """Return a table for each criterion, with a section for each task."""
    tables = []
    for criterion, tasks in results.items():
        methods = sorted({method for task in tasks.values() for method in task})
        sections = [
            Section(name, "", select_rows([task.get(m, {}) for m in methods], "")) for name, task in tasks.items()
        ]
        tables.append(Table(criterion, methods, sections))
    return tables
