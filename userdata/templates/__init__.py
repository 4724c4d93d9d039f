"""The templates of the files that a host is given."""
