"""List and download a model's files. Hosts run this too, on Python 3.9's standard library."""
