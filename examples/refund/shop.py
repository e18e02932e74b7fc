"""A refund waits for approval, is sent twice, and is paid once. With `reach dev` running:

python payments.py &
python shop.py
cat ledger.csv
"""

from decimal import Decimal

from agent_reach import Client

shop, lead = Client(source="shop"), Client(source="user:lead")
refund = {"order": 1042, "amount": Decimal("899.90")}

first = shop.submit("payment.refund", refund, idempotency_key="refund-1042")
for event in first.stream():
    if event.receipt.awaiting:
        print(event.receipt.awaiting.summary)
        second = shop.submit("payment.refund", refund, idempotency_key="refund-1042")
        print("The same task:", second.id == first.id)
        lead.task(first.id).approve("Checked the order")  # Or: reach approve ID
        break
print(first.result())
