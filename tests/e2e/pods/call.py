"""Runs in a pod: `call.py METHOD URL [BODY]` makes a request and prints its status and text."""

import json
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

GATEWAY = "http://agent-reach-gateway.agent-reach.svc:8080"


def call(method, url, body=None, *, token=None):
    """A URL that starts with a slash is the gateway's, and gets this pod's token."""
    if url.startswith("/"):
        url, token = GATEWAY + url, own_token()
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    request = Request(url, body and body.encode(), headers, method=method)
    try:
        with urlopen(request, timeout=60) as response:
            return response.status, response.read().decode()
    except HTTPError as refusal:
        return refusal.code, refusal.read().decode()


def own_token():
    return Path("/var/run/secrets/reach/token").read_text()


if __name__ == "__main__":
    print(json.dumps(call(*sys.argv[1:])))
