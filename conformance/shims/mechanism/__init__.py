"""What a shim is, and how shims are found, applied and reverted."""
