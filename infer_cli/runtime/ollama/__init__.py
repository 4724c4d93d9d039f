"""What runs beside Ollama, on a host or on this machine. It needs only the standard library."""
