"""A run's cases: select them, plan their jobs, and conclude and publish the results."""
