{{- $operator := .Values.operator }}
{{- $self := list . "operator" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "agent-reach.metadata" $self | nindent 2 }}
spec:
  {{- /* It elects no leader. Gateways route from the last table while it is replaced. */}}
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "agent-reach.selector" "operator" | nindent 6 }}
  template:
    metadata:
      {{- include "agent-reach.podMetadata" $self | nindent 6 }}
    spec:
      serviceAccountName: agent-reach-operator
      {{- include "agent-reach.podSpec" $self | nindent 6 }}
      containers:
        - name: operator
          {{- include "agent-reach.image" . | nindent 10 }}
          args: [operator]
          env:
            {{- include "agent-reach.env" (merge (dict) .Values.settings $operator.settings) | nindent 12 }}
            {{- with $operator.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ $operator.settings.port }}}
          {{- include "agent-reach.probes" "http" | nindent 10 }}
          resources:
            {{- toYaml $operator.resources | nindent 12 }}
          {{- include "agent-reach.containerSecurity" . | nindent 10 }}
          {{- with $operator.extraVolumeMounts }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with $operator.extraVolumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
