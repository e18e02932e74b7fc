"""Calls that leave the gateway: one adapter per agent protocol, and callbacks."""
