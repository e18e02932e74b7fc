"""The ways in. They translate and call `service`, and do nothing else."""
