"""Turn options and a model that has been looked up into a plan. Nothing here does any I/O."""
