"""The checks behind mlxk-health, which tell whether a model's files are whole."""
