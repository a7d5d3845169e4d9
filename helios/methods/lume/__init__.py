"""Lume-Palette (Gao, Xu and Xue, 2026): relighting of several views, from lighting maps."""

from helios.methods.lume.caster import Caster, load_caster

__all__ = ["Caster", "load_caster"]
