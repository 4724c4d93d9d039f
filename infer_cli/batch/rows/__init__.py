"""Turn the input's records into rows with prompts."""
