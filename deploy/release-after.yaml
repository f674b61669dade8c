# An unmodified operator that elects by itself on the Lease `operator` and does not release it.
# Its image stays as it is: an init container brings the binary.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: operator
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app: operator }
  template:
    metadata:
      labels: { app: operator }
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: handover
    spec:
      serviceAccountName: elector
      terminationGracePeriodSeconds: 10
      topologySpreadConstraints: # A standby on the leader's node would be lost with it.
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: operator }
          matchLabelKeys: [pod-template-hash] # The old pods of a rollout do not count.
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: { type: RuntimeDefault }
      volumes:
        - name: handover
          emptyDir: {}
      initContainers:
        - name: install
          image: kube-handover:0.1.0
          args: [install, /handover]
          volumeMounts:
            - { name: handover, mountPath: /handover }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      containers:
        - name: operator
          image: my-operator:1
          resources:
            requests: { cpu: 50m } # Without a request, a busy node runs this pod last.
          command:
            - /handover/kube-handover
            - release-after
            - --lease=operator
            - --release-timeout=9s # What the grace period leaves after a usual stop.
            - --
          args: # The image's own entry point and flags.
            - /operator
            - --leader-elect
            - --leader-elect-lease-duration=180s
            - --leader-elect-renew-deadline=120s
            - --leader-elect-retry-period=3s
          volumeMounts:
            - { name: handover, mountPath: /handover, readOnly: true }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
---
# A drain of nodes leaves one pod that can lead.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: operator
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app: operator }
