"""Agent-Reach on one machine: a real control plane and the servers, as child processes."""
