"""Changing how a model stores its weights."""
