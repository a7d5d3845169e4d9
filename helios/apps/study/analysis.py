"""Win rates, fail rates and Bradley–Terry scores, and the verdict on who won."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import choix
import numpy as np

from helios.apps.study.database import Vote
from helios.apps.study.design import ALL_TASKS
from helios.apps.study.intervals import compute_rate_interval, compute_strength_intervals
from helios.evaluation.bootstrap import MetricResult
from helios.evaluation.tables import Section, Table, select_rows

type MethodResults = dict[str, dict[str, MetricResult]]  # by method, then by JSON key

PRIOR_WINS = 0.1  # added to both sides of every pair, so that a method that never loses has a finite score


class VoteCounts(NamedTuple):
    methods: list[str]
    wins: np.ndarray  # (P, M, M): how often participant p preferred method i to method j
    failures: np.ndarray  # (P, M): the method's trials in which both results failed


class Verdict(NamedTuple):
    """`contenders` holds the leading method, then those that it does not significantly beat."""

    winner: str | None
    contenders: list[str]


def count_votes(votes: Sequence[Vote]) -> VoteCounts:
    methods = sorted({name for vote in votes for name in (vote.trial.left, vote.trial.right)})
    participants = {name: index for index, name in enumerate(dict.fromkeys(vote.participant for vote in votes))}
    shape = len(participants), len(methods)
    wins, failures = np.zeros((*shape, len(methods))), np.zeros(shape)
    for participant, choice, trial in votes:
        row, left, right = participants[participant], methods.index(trial.left), methods.index(trial.right)
        if choice == "both_failed":
            failures[row, [left, right]] += 1
        else:
            wins[row][(left, right) if choice == "left" else (right, left)] += 1
    return VoteCounts(methods, wins, failures)


def estimate_rate(label: str, successes: np.ndarray, totals: np.ndarray) -> MetricResult:
    low, high = compute_rate_interval(successes, totals)
    return MetricResult(label, float(successes.sum() / totals.sum()), low, high, int(totals.sum()))


def score_votes(votes: Sequence[Vote]) -> MethodResults:
    """Return each method's results. Rates are over its trials; Bradley–Terry scores omit those where both failed."""
    methods, wins, failures = count_votes(votes)
    prior = PRIOR_WINS * (1 - np.eye(len(methods)))
    strengths = choix.ilsr_pairwise_dense(wins.sum(0) + prior, max_iter=10_000, tol=1e-6)
    results = {}
    for index, (low, high) in enumerate(compute_strength_intervals(strengths, wins, prior)):
        won, lost, failed = wins[:, index].sum(1), wins[:, :, index].sum(1), failures[:, index]
        decided_count = int((won + lost).sum())
        strength = float(strengths[index]) if decided_count else np.nan
        results[methods[index]] = {
            "win_rate": estimate_rate("win rate ↑", won, won + lost + failed),
            "fail_rate": estimate_rate("fail rate ↓", failed, won + lost + failed),
            "bradley_terry": MetricResult("Bradley–Terry ↑", strength, low, high, decided_count),
        }
    return results


def decide_verdict(votes: Sequence[Vote]) -> Verdict:
    """A method wins if, against each other method, the interval of its share of their decided trials is above 1/2."""
    methods, wins, _ = count_votes(votes)
    beats = np.zeros(wins.shape[1:], bool)
    for first, second in np.ndindex(beats.shape):
        low, _ = compute_rate_interval(wins[:, first, second], wins[:, first, second] + wins[:, second, first])
        beats[first, second] = low is not None and low > 0.5
    leader, *others = sorted(range(len(methods)), key=lambda index: (-beats[index].sum(), -wins[:, index].sum()))
    unbeaten = [methods[index] for index in others if not beats[leader, index]]
    return Verdict(None if unbeaten else methods[leader], [methods[leader], *unbeaten])


def analyze_study[T](votes: Sequence[Vote], analyze: Callable[[Sequence[Vote]], T]) -> dict[str, dict[str, T]]:
    """Return `analyze` of the votes, by criterion and then by task. With several tasks, `ALL_TASKS` pools them."""
    groups = defaultdict[str, dict[str, list[Vote]]](lambda: defaultdict(list))
    for vote in sorted(votes, key=lambda vote: (vote.trial.criterion, vote.trial.task)):
        groups[vote.trial.criterion][vote.trial.task].append(vote)
    for tasks in groups.values():
        if len(tasks) > 1:
            tasks[ALL_TASKS] = [vote for task_votes in tasks.values() for vote in task_votes]
    return {criterion: {task: analyze(v) for task, v in tasks.items()} for criterion, tasks in groups.items()}


def describe_verdicts(verdicts: dict[str, dict[str, Verdict]]) -> list[str]:
    """Return a sentence for each criterion and task."""
    sentences = []
    for criterion, tasks in verdicts.items():
        for task, (winner, (*others, last)) in tasks.items():
            outcome = f"{winner} wins" if winner else f"too close to call between {', '.join(others)} and {last}"
            sentences.append(f"{criterion}, {task}: {outcome}.")
    return sentences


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
