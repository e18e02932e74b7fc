"""A refund waits for approval, is sent twice, and is paid once."""
