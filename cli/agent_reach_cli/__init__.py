"""The `reach` command, the local control plane and the demo."""
