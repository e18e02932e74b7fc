"""The commands that send tasks, show them and act on them."""
