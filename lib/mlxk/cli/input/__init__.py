"""Turns operands and stdin into items and jobs."""
