"""The ways from a module to something callable. `repro` copies this folder for a case that needs torch."""
