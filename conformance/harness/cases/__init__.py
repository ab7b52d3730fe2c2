"""What a case is made of: axes, models, the oracle and the comparison."""
