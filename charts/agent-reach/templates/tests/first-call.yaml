{{- define "agent-reach.testMetadata" -}}
{{ include "agent-reach.metadata" (list (first .) "test") }}
annotations:
  helm.sh/hook: test
  helm.sh/hook-weight: {{ last . | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "agent-reach.testMetadata" (list . 0) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "agent-reach.testMetadata" (list . 0) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: agent-reach-caller}
subjects:
  - {{ include "agent-reach.account" (list . "test") | indent 4 | trim }}
---
apiVersion: v1
kind: Pod
metadata:
  {{- include "agent-reach.testMetadata" (list . 1) | nindent 2 }}
spec:
  serviceAccountName: agent-reach-test
  automountServiceAccountToken: false
  restartPolicy: Never
  {{- include "agent-reach.podSpec" (list . "gateway") | nindent 2 }}
  containers:
    - name: test
      {{- include "agent-reach.image" . | nindent 6 }}
      command:
        - python3
        - -c
        - |
          {{- .Files.Get "files/first_call.py" | trim | nindent 10 }}
        - {{ include "agent-reach.serviceUrl" . }}
      resources:
        requests: {cpu: 10m, memory: 32Mi}
        limits: {memory: 64Mi}
      {{- include "agent-reach.containerSecurity" . | nindent 6 }}
      volumeMounts:
        - {name: token, mountPath: /var/run/secrets/reach, readOnly: true}
        {{- if .Values.gateway.tlsSecret }}
        - {name: tls, mountPath: /etc/reach/tls, readOnly: true}
        {{- end }}
  volumes:
    - name: token
      projected:
        sources:
          - serviceAccountToken: {path: token, audience: {{ include "agent-reach.audience" . | quote }}}
    {{- with .Values.gateway.tlsSecret }}
    - name: tls
      secret:
        secretName: {{ quote . }}
        items: [{key: tls.crt, path: tls.crt}]
    {{- end }}
