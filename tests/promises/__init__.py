"""The manual's promises about money, removal and privacy, which cut across the packages."""
