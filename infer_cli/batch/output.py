from infer_cli.batch.writers.base import OutputLayout

__all__ = ["OutputLayout"]
