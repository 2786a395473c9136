"""Compares our engines with stock mlx-lm and mlx-vlm, on a tiny random model of each family."""
