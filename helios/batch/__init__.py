"""Relighting of files and datasets: `api` plans the jobs, `runner` runs them, and `outputs` completes the dataset."""
