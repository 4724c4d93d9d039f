"""Keep requests in flight."""
