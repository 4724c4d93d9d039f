"""Find the settings with which a running engine is fastest."""
