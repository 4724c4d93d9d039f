"""A model's files on this machine: downloaded, converted and checked."""
