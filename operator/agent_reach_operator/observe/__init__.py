"""Workers that each keep one kind of input fresh, and wake the reconciler when it changes."""
