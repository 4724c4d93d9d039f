"""Run batches, attached or detached."""
