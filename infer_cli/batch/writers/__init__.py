"""Write results in each output format."""
