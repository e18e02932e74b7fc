"""The gateway: it admits, routes and delivers envelopes, and keeps their receipts."""
