"""Text generation: a continuous batch for text models, one job at a time for vision models."""
