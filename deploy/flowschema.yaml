# A service account's requests all wait in one queue (workload-low), so a busy controller can delay
# its own renewals. This moves its Lease requests to the level that Kubernetes' own electors use.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: kube-handover
spec:
  priorityLevelConfiguration:
    name: leader-election
  matchingPrecedence: 250 # Ahead of the built-in `service-accounts` at 9000.
  distinguisherMethod:
    type: ByUser
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: elector
            namespace: default # Your namespace, here and below.
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          namespaces: [default]
          verbs: [get, watch, create, update]
