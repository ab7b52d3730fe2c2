"""From settings to a plan: the jobs of a run, and what its verdicts are held to."""
