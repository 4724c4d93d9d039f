"""The stage of --agree: a cheap model labels the rows that it can, under a checked promise."""
