"""What a compiler owes a user's own model."""
