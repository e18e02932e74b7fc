{{- if .Values.prometheusRule.enabled }}
{{- $metadata := include "agent-reach.metadata" (list . "alerts") | fromYaml }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- merge $metadata (dict "labels" .Values.prometheusRule.labels) | toYaml | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace "NAMESPACE" .Release.Namespace | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.grafanaDashboard.enabled }}
{{- $metadata := include "agent-reach.metadata" (list . "dashboard") | fromYaml }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- merge $metadata (dict "labels" .Values.grafanaDashboard.labels) | toYaml | nindent 2 }}
data:
  agent-reach.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
