"""pytest's hooks and items."""
