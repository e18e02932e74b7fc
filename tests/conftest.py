import gc
import signal

from hypothesis import settings

# The same examples on every run, and no time limit that a busy machine could miss.
settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")

# With all that the tests import, each full collection is slow.
gc.set_threshold(50_000)

# A shell starts background jobs with SIGINT ignored, which the programs under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
