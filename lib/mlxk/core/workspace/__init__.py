"""Workspaces: editable model folders with a manifest, as mlxk-workspace(5) describes."""
