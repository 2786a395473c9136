"""What a model is, judged from its files and without importing an engine."""
