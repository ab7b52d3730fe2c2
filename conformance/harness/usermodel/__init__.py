"""A user's own model as cases. All of this runs in a case's process."""
