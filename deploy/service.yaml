# A Service that reaches only the leader. Apply it beside role.yaml, and give `run` in run.yaml the flag
#   - --service=worker
# or, in the library, call `.service("worker")`.
apiVersion: v1
kind: Service
metadata:
  name: worker
spec: # No selector: the leader writes the EndpointSlice.
  ports:
    - { name: http, port: 80, targetPort: 8000 } # The name of a container port works too.
---
# `kube-handover check LEASE --service worker` tells what is missing. Kubernetes' own `admin` and `edit` roles
# cannot write EndpointSlices, so granting this may take a cluster administrator.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: worker-service
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    resourceNames: [worker-ipv4, worker-ipv6]
    # Nothing is ever deleted. Where OwnerReferencesPermissionEnforcement is on, changing the owner takes that verb.
    verbs: [get, create, patch, delete]
  # Optional: to warn of other slices that still send the Service's traffic to standbys.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  # OpenShift asks for this before it admits a pod's address. Elsewhere it means nothing.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices/restricted]
    verbs: [create]
  - apiGroups: [""]
    resources: [services]
    resourceNames: [worker]
    verbs: [get]
  # For this pod's address, named ports and node, and to let it own the slice.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: worker-service
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: worker-service
subjects:
  - kind: ServiceAccount
    name: elector
