{{- if .Values.networkPolicy.enabled }}
{{- $extra := .Values.networkPolicy.from }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "agent-reach.metadata" (list . "gateway") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "agent-reach.selector" "gateway" | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {port: http, protocol: TCP}
        {{- if .Values.gateway.settings.grpcPort }}
        - {port: grpc, protocol: TCP}
        {{- end }}
      from:
        - podSelector: {}
        {{- /* Agents post receipts and delegate. */}}
        {{- range .Values.agentNamespaces }}
        {{- if eq . "*" }}
        - namespaceSelector: {}
        {{- else }}
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ quote . }}}}
        {{- end }}
        {{- end }}
        {{- with $extra }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "agent-reach.metadata" (list . "operator") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "agent-reach.selector" "operator" | nindent 6 }}
  policyTypes: [Ingress]
  {{- /* A rule with an empty `from` would admit everyone. */}}
  {{- with $extra }}
  ingress:
    - ports: [{port: http, protocol: TCP}]
      from:
        {{- toYaml . | nindent 8 }}
  {{- end }}
{{- end }}
