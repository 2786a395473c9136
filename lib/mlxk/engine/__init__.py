"""The engines that run models. No other package imports MLX or the libraries built on it."""
