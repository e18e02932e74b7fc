{{- if .Values.admissionPolicy.enabled }}
{{- $name := printf "%s.tasks" (include "agent-reach.sharedName" .) }}
# The gateway believes what it finds in these fields, such as a task's source.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "agent-reach.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    objectSelector: {}
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}
    resourceRules:
      - apiGroups: [agentreach.dev]
        apiVersions: ["*"]
        resources: [tasks, tasks/status, contexts]
        operations: [CREATE, UPDATE]
        scope: Namespaced
  matchConditions:
    - name: not-the-gateway
      expression: request.userInfo.username != "system:serviceaccount:{{ .Release.Namespace }}:agent-reach-gateway"
  validations:
    - expression: request.resource.resource != "contexts"
      reason: Forbidden
      message: Only the gateway writes a Context. Use its /v1/contexts route.
    - expression: request.?subResource.orValue("") != "status"
      reason: Forbidden
      message: Only the gateway writes the status of a Task. To cancel one, delete it.
    - expression: oldObject != null || !object.metadata.name.startsWith("rt-")
      reason: Forbidden
      message: Names that start with rt- are reserved to the gateway. Choose another.
    - expression: oldObject != null || !has(object.spec.encodedPayload)
      reason: Forbidden
      message: spec.encodedPayload is reserved to the gateway. Use spec.payload.
    {{- range list "annotations" "labels" }}
    - expression: >-
        [object.metadata.?{{ . }}.orValue({})].all(new,
        [oldObject == null ? {} : oldObject.metadata.?{{ . }}.orValue({})].all(old,
        [new, old].all(side, side.all(key,
        !key.startsWith("agentreach.dev/") || (key in new && key in old && new[key] == old[key])))))
      reason: Forbidden
      message: On a Task, {{ . }} under agentreach.dev/ are reserved to the gateway. Do not add, change or remove them.
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "agent-reach.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
