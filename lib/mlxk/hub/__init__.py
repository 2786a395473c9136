"""The only importer of huggingface_hub."""
