apiVersion: agentreach.dev/v1alpha1
kind: Capability
metadata:
  name: log.analyse
spec:
  id: log.analyse
  description: Find the most frequent crash in a log
  outputSchema:
    properties:
      file:
        title: File
        type: string
      line:
        title: Line
        type: integer
      error:
        title: Error
        type: string
      count:
        title: Count
        type: integer
      out_of:
        title: Out Of
        type: integer
    required:
    - file
    - line
    - error
    - count
    - out_of
    title: Finding
    type: object
  attemptTimeout: 30s
  nextRoutes:
  - code.fix
---
apiVersion: agentreach.dev/v1alpha1
kind: Agent
metadata:
  name: log-analyser
spec:
  protocol: Pull
  health:
    heartbeatTTL: 30s
  capabilities:
  - name: log.analyse
