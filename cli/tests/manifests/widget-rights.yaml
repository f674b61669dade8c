# What the example operator needs for its own work.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: widgets
rules:
  - apiGroups: ["", example.com]
    resources: [configmaps, widgets, widgets/status, shelves, shelves/status]
    verbs: ["*"]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: widgets
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: widgets
subjects:
  - kind: ServiceAccount
    name: elector
