# An agent in the namespace `agents`, which the chart's agentNamespaces has to list.
#   kubectl apply -f examples/agent.yaml
#   kubectl wait -n agent-reach ragent/counter --for=condition=Ready --timeout=2m
apiVersion: agentreach.dev/v1alpha1
kind: Capability
metadata: {name: text.count, namespace: agent-reach}
spec:
  description: Count the words in a text
  examples: [how long is this essay, give me the word count]
  inputSchema:
    type: object
    required: [text]
    properties:
      text: {type: string}
  # Counting twice does no harm.
  retry: {onUnknownOutcome: AnyAgent}
---
apiVersion: agentreach.dev/v1alpha1
kind: Agent
metadata: {name: counter, namespace: agent-reach}
spec:
  protocol: HTTP
  endpoint:
    service: {name: counter, namespace: agents}
  capabilities: [{name: text.count}]
---
apiVersion: v1
kind: Service
metadata: {name: counter, namespace: agents}
spec:
  selector: {app: counter}
  ports: [{port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: counter, namespace: agents}
spec:
  selector:
    matchLabels: {app: counter}
  template:
    metadata:
      labels: {app: counter}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: counter
          image: python:3.11-slim
          command:
            - python3
            - -c
            - |
              import json, signal, sys
              from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

              class Counter(BaseHTTPRequestHandler):
                  def do_POST(self):
                      payload = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                      result = json.dumps({"words": len(payload["text"].split())}).encode()
                      self.send_response(200)
                      self.send_header("Content-Type", "application/json")
                      self.send_header("Content-Length", str(len(result)))
                      self.end_headers()
                      self.wfile.write(result)

              signal.signal(signal.SIGTERM, lambda *_: sys.exit())
              ThreadingHTTPServer(("", 8080), Counter).serve_forever()
          # The agent gets tasks while this probe passes.
          readinessProbe:
            tcpSocket: {port: 8080}
            periodSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
