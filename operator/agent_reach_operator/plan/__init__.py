"""What should be true, as pure functions of what was observed."""
