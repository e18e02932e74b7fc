apiVersion: v2
name: agent-reach
description: The delivery layer between AI agents on Kubernetes
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.32.0-0"
keywords: [agents, gateway, operator]
annotations:
  artifacthub.io/license: Apache-2.0
