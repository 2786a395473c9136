"""Benchmarks. README.md has the method and the current figures."""
