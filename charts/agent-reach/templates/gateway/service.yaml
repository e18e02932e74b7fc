apiVersion: v1
kind: Service
metadata:
  {{- include "agent-reach.metadata" (list . "gateway") | nindent 2 }}
  {{- with .Values.gateway.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.gateway.service.type }}
  selector:
    {{- include "agent-reach.selector" "gateway" | nindent 4 }}
  ports:
    - name: http
      appProtocol: {{ include "agent-reach.scheme" . }}
      port: {{ .Values.gateway.settings.port }}
      targetPort: http
    {{- with .Values.gateway.settings.grpcPort }}
    - name: grpc
      appProtocol: {{ ternary "https" "kubernetes.io/h2c" (not (empty $.Values.gateway.tlsSecret)) }}
      port: {{ . }}
      targetPort: grpc
    {{- end }}
