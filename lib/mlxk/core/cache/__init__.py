"""The Hugging Face cache on disk, handled without importing huggingface_hub."""
