"""Find, price, start, change and remove deployments."""
