"""Everything that runs a case."""
