"""The AWS emulator. tests/rig/README.md says what is real in it."""
