"""Whether a request may become a task: identity, limits, validation, loops and redaction."""
