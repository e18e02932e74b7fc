{{- /* The gateway asks RBAC whether a caller may `use` each of its roles. */}}
{{- range $role := list "caller" "approver" "admin" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "agent-reach.metadata" (list $ $role) | nindent 2 }}
rules:
  - apiGroups: [agentreach.dev]
    resources: [roles]
    resourceNames: [{{ $role }}]
    verbs: [use]
{{- with get $.Values.access (printf "%ss" $role) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "agent-reach.metadata" (list $ $role) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: agent-reach-{{ $role }}}
subjects:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
---
# Not Tasks: like Secrets, their payloads are not for everyone who may view a namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "agent-reach.sharedName" . }}.view
  labels:
    {{- include "agent-reach.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [agentreach.dev]
    resources: [agents, capabilities]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "agent-reach.sharedName" . }}.edit
  labels:
    {{- include "agent-reach.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [agentreach.dev]
    resources: [agents, capabilities, tasks]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
# RBAC lets a namespace's admins grant only what they hold.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "agent-reach.sharedName" . }}.admin
  labels:
    {{- include "agent-reach.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [agentreach.dev]
    resources: [roles]
    verbs: [use]
