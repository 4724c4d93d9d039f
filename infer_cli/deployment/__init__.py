"""A running model, wherever it runs, and what is stored about it."""
