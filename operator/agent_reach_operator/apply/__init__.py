"""The writes. Each is made only where the cluster differs from the plan."""
