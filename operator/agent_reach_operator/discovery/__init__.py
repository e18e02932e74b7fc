"""Capabilities from an agent's own list of tools or skills.

`poller` reads the lists, each through its protocol's module in `readers`. `findings` and `plan`
decide, and do no I/O. `writer` keeps the Capability objects in step.
"""
