{{- if .Values.serviceMonitor.enabled }}
{{- /* Nothing but Prometheus calls the operator. */}}
apiVersion: v1
kind: Service
metadata:
  {{- include "agent-reach.metadata" (list . "operator") | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "agent-reach.selector" "operator" | nindent 4 }}
  ports:
    - {name: http, appProtocol: http, port: {{ .Values.operator.settings.port }}, targetPort: http}
{{- range $component := list "gateway" "operator" }}
{{- $metadata := include "agent-reach.metadata" (list $ $component) | fromYaml }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- merge $metadata (dict "labels" $.Values.serviceMonitor.labels) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "agent-reach.selector" $component | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      {{- if and (eq $component "gateway") $.Values.gateway.tlsSecret }}
      scheme: https
      tlsConfig:
        {{- toYaml $.Values.serviceMonitor.tlsConfig | nindent 8 }}
      {{- end }}
{{- end }}
{{- end }}
