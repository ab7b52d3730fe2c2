"""`try`: a user's model on every route, without and with shims."""
