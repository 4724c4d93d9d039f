"""The AWS emulator. docs/testing.md says what is real in it."""
