"""Unix filters for the Hugging Face cache and MLX. These modules are not offered as an API."""

__version__ = "0.1.0"
