"""Searches and grids of runs: the driver on the cluster, its Optuna study, and `Sweep`."""
