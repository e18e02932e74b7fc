"""Deletes settled Tasks, and reports what the rest take up."""
