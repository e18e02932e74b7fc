{{- with .Values.ingress }}
{{- if .enabled }}
{{- $host := required "ingress.enabled needs ingress.host" .host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "agent-reach.metadata" (list $ "gateway") | nindent 2 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .tlsSecret }}
  tls:
    - {hosts: [{{ quote $host }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          {{- range include "agent-reach.publicPaths" $ | fromYamlArray }}
          - path: {{ . }}
            pathType: Prefix
            backend:
              service: {name: agent-reach-gateway, port: {name: http}}
          {{- end }}
{{- end }}
{{- end }}
