# What an election with shards needs beside role.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: elector-shards
rules:
  # No `resourceNames`: the Leases are NAME and NAME-shard-N, and one watch of the namespace follows them all.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, watch, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: elector-shards
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: elector-shards
subjects:
  - kind: ServiceAccount
    name: elector
