"""Quantizes, dequantizes and casts a model's weights."""
