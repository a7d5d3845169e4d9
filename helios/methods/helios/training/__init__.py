"""Datasets, losses and stages that train HELIOS. Inference imports none of this package."""
