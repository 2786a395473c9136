"""The package format of mlxk-pack(5)."""
