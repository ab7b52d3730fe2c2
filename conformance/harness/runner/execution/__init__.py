"""Running jobs in isolation: supervisors, children, the scheduler and control runs."""
