"""Talk to OpenAI-compatible servers. Hosts run `probe` too, on Python 3.9's standard library."""
