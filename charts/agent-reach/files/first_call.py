"""`helm test`: lists the agents through the Service, with a service-account token."""

import json
import ssl
import sys
import time
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

url, token = sys.argv[1], Path("/var/run/secrets/reach/token").read_text()
tls = ssl.create_default_context()
if Path("/etc/reach/tls").exists():
    # The gateway's own certificate is trusted, whichever names it has and whoever signed it.
    tls.load_verify_locations("/etc/reach/tls/tls.crt")
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    tls.check_hostname = False

request = Request(f"{url}/v1/agents", headers={"Authorization": f"Bearer {token}"})
# The role binding is as new as this pod, and a gateway remembers a caller's roles for 10 s.
for _ in range(15):
    try:
        with urlopen(request, timeout=5, context=tls) as response:
            print(f"{url} answers, and knows {len(json.load(response)['items'])} agents.")
            sys.exit(0)
    except OSError as error:
        print(error.read().decode() if isinstance(error, HTTPError) else error)
    time.sleep(1)
sys.exit(f"{url} does not serve callers. `reach doctor` looks for the cause.")
