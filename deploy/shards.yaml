# For an election with shards. Apply it after role.yaml, whose Role it replaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: elector
rules:
  # No `resourceNames`: the Leases are NAME and NAME-shard-N, and one watch of the namespace follows them all.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, watch, create, update]
  # Optional: the Events that say when and why a shard moved.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
