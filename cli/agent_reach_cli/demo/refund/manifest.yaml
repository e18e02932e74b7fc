apiVersion: agentreach.dev/v1alpha1
kind: Capability
metadata:
  name: ticket.resolve
spec:
  description: Decide a customer's request for a refund
  inputSchema:
    type: object
    required: [message, price, days_since_delivery]
    properties:
      message: {type: string, maxLength: 2000}
      price: {type: number, minimum: 0}
      days_since_delivery: {type: integer, minimum: 0}
  outputSchema:
    type: object
    required: [decision, refund, reason]
    properties:
      decision: {enum: [refund, decline, escalate]}
      refund: {type: number, minimum: 0}
      reason: {type: string}
      section: {type: string}
---
apiVersion: agentreach.dev/v1alpha1
kind: Capability
metadata:
  name: policy.search
spec:
  description: Find the passages of the refund policy that bear on a question
  inputSchema:
    type: object
    required: [question]
    properties:
      question: {type: string, maxLength: 2000}
      limit: {type: integer, minimum: 1, maximum: 10}
  outputSchema:
    type: object
    required: [passages]
    properties:
      passages:
        type: array
        items:
          type: object
          required: [section, text, score]
          properties:
            section: {type: string}
            text: {type: string}
            score: {type: number}
---
apiVersion: agentreach.dev/v1alpha1
kind: Agent
metadata:
  name: ticket
spec:
  protocol: Envelope
  endpoint:
    url: ${ticket_url}
  health:
    path: /healthz
  capabilities:
    - name: ticket.resolve
---
apiVersion: agentreach.dev/v1alpha1
kind: Agent
metadata:
  name: knowledge-base
spec:
  protocol: HTTP
  endpoint:
    url: ${knowledge_base_url}
  health:
    path: /healthz
  capabilities:
    - name: policy.search
