"""The application: everything that the commands do, for Python to call."""
