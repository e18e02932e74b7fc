# A task for the agent in agent.yaml, with no call to the gateway.
#   kubectl apply -f examples/task.yaml
#   kubectl wait -n agent-reach rtask/count-words --for=condition=Succeeded --timeout=2m
#   kubectl get -n agent-reach rtask/count-words -o yaml
apiVersion: agentreach.dev/v1alpha1
kind: Task
metadata: {name: count-words, namespace: agent-reach}
spec:
  target: router://capability/text.count
  payload: {text: written with kubectl}
