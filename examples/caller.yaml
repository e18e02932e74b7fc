# A pod that calls the agent in agent.yaml, with a token that Kubernetes issues and rotates.
#   kubectl apply -f examples/caller.yaml
#   kubectl wait -n callers job/caller --for=condition=Complete --timeout=2m
#   kubectl logs -n callers job/caller
apiVersion: v1
kind: Namespace
metadata: {name: callers}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: caller, namespace: callers}
---
# The binding goes in the installation's namespace. The chart's access.callers does the same.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: example-caller, namespace: agent-reach}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: agent-reach-caller}
subjects: [{kind: ServiceAccount, name: caller, namespace: callers}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: caller, namespace: callers}
spec:
  template:
    spec:
      serviceAccountName: caller
      automountServiceAccountToken: false
      restartPolicy: OnFailure
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: caller
          image: python:3.11-slim
          command:
            - python3
            - -c
            - |
              import json, sys
              from pathlib import Path
              from urllib.error import HTTPError
              from urllib.request import Request, urlopen

              # Read the file for each call, as the kubelet replaces it before it expires.
              token = Path("/var/run/secrets/reach/token").read_text()
              envelope = {
                  "target": "router://capability/text.count",
                  "payload": {"text": "every task gets a receipt"},
              }
              request = Request(
                  "http://agent-reach-gateway.agent-reach.svc:8080/v1/tasks?wait=60",
                  data=json.dumps(envelope).encode(),
                  headers={"Authorization": f"Bearer {token}"},
              )
              try:
                  receipt = json.load(urlopen(request))
              except HTTPError as refusal:
                  sys.exit(refusal.read().decode())
              print(json.dumps(receipt, indent=2))
              sys.exit(receipt["state"] != "succeeded")
          volumeMounts:
            - {name: token, mountPath: /var/run/secrets/reach, readOnly: true}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - name: token
          projected:
            sources:
              # The audience is agent-reach.NAMESPACE, so the token is of no use anywhere else.
              - serviceAccountToken: {path: token, audience: agent-reach.agent-reach}
