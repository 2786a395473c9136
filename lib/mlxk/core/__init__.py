"""The cache, models, the hub and the engines. Knows nothing of the layers above."""
