"""A detector's or a segmenter's accuracy against solar altitude."""

from helios.evaluation.robustness.run import evaluate_robustness

__all__ = ["evaluate_robustness"]
