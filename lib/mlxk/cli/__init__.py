"""The runner that every tool shares, and the tools."""
