"""Routes from a module to something callable."""
