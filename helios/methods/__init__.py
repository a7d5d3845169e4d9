"""Relighting methods. Each is a package built from `helios.models` and `helios.training`."""
