"""A2A clients. `routes`, `cards` and `loading` start with the gateway; the rest needs the SDK."""
