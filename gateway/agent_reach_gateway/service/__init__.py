"""Submitting, running and acting on tasks. It gathers facts, and lower layers decide."""
