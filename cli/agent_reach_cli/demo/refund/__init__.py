"""A ticket agent asks a knowledge-base agent about the refund policy."""
