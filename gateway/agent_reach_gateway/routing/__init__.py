"""Table + envelope -> decision. Only `feed` does I/O."""
