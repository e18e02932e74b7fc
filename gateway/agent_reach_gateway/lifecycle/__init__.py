"""The state machine: (task, event, now) -> task. Pure.

The effects of a transition (cancellation notices, a callback) are fields of the new task, so the
write that stores the transition stores them too.
"""
