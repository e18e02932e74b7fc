"""The task store interface and its implementations."""
