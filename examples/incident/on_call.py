"""A log analyser hands its finding to a code fixer. With `reach dev` running:

kubectl apply -f analyser.yaml
python analyser.py & python fixer.py &
python checkout.py 2> checkout.log
python on_call.py
"""

from pathlib import Path

from agent_reach import Client

reach = Client(source="on-call")
fix = reach.call(
    "log.analyse",
    session_id="incident-7",
    context_pointer=reach.store(Path("checkout.log").read_bytes()),
    attachments=[reach.store(Path("checkout.py").read_bytes())],
    follow=True,  # The result is that of the fixer, at the end of the chain.
)
print(fix["diff"])
