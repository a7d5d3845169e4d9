"""Training presets, installed as `helios.configs`."""
