"""What the tests share: servers, real engines, an AWS emulator and sandboxed hosts."""
