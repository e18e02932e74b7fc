"""Scoring a request in words against what capabilities say about themselves."""
