"""Runs in a pod: prints a line once every URL calls its agent ready, and one once none does."""

import json
import sys
import time

from call import call, own_token

for wanted in (True, False):
    for url in sys.argv[1:]:
        while json.loads(call("GET", url, token=own_token())[1]).get("ready") is not wanted:
            time.sleep(0.02)
    print("ready" if wanted else "unready", flush=True)
