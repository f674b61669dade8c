# What a candidate needs. `kube-handover check NAME` tells what is missing.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: elector
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: elector
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [controller, worker, operator, redis] # Keep only your own Lease's name.
    verbs: [get, watch, update]
  # RBAC cannot narrow `create` to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  # Optional: the Events that say when and why leadership moved.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: elector
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: elector
subjects:
  - kind: ServiceAccount
    name: elector
