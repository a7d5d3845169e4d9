"""Relighting of every view of a scene under lights that are placed in 3D."""
