"""The client of mlxk-serve, which makes its models look like local ones. It imports no MLX."""
