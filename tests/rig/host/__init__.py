"""The sandbox in which a host boots, and the stand-ins that run inside it."""
