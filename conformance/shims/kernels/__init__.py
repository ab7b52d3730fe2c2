"""The operators and translations that the fixes put in place."""
