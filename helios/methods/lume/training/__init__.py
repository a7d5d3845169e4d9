"""Rendered training scenes, datasets, losses and stages of Lume-Palette."""
