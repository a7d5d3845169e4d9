"""Evaluation of relit frames: metrics, the feature extractors that feed them, bootstrap intervals and reports."""
