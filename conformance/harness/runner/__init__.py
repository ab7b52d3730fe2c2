"""From settings to verdicts: planning, isolated execution, and the pytest plugin."""
