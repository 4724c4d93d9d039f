"""Turn each input format into records."""
