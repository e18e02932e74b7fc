apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "agent-reach.metadata" (list . "gateway") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "agent-reach.selector" "gateway" | nindent 6 }}
