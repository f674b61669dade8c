# run.yaml with crash takeover, and a sidecar that releases the Lease as soon as the worker's container is dead.
# It needs Kubernetes 1.29 and Linux 5.14. Read "Taking over after a crash" in docs/operations.md first.
# For a program that uses the library, add the same init container, and call `.crash_takeover(true)`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app: worker }
  template:
    metadata:
      labels: { app: worker, kube-handover/metrics: "true" } # For podmonitor.yaml.
    spec:
      serviceAccountName: elector
      terminationGracePeriodSeconds: 10
      topologySpreadConstraints: # A standby on the leader's node would be lost with it.
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: worker }
          matchLabelKeys: [pod-template-hash] # The old pods of a rollout do not count.
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        - name: witness
          image: kube-handover:0.1.0
          restartPolicy: Always # A native sidecar: it starts before the worker, and is stopped after it.
          args: [witness, --lease=worker]
          resources:
            requests: { cpu: 50m } # Set no CPU limit: it must not be throttled at the one moment that counts.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      containers:
        - name: worker
          image: my-worker:1
          resources:
            requests: { cpu: 50m } # Without a request, a busy node runs this pod last.
          command:
            - /kube-handover
            - run
            - --lease=worker
            - --crash-takeover
            - --lease-duration=180s
            - --renew-deadline=120s
            - --retry-period=3s
            - --drain-timeout=7s # Leaves 3 s of the grace period for the release.
            - --release-timeout=9s # What the grace period leaves after a usual stop.
            - --http=:8080
            - --
            - /worker
          env:
            - name: KUBE_HANDOVER_TEMPLATE_HASH # Tells a new revision, which has to prove itself, from the old.
              valueFrom: { fieldRef: { fieldPath: "metadata.labels['pod-template-hash']" } }
            - name: POD_IP # For --service. A pod on trial can lead before its status has an address.
              valueFrom: { fieldRef: { fieldPath: status.podIP } }
          ports:
            - { name: probes, containerPort: 8080 }
          readinessProbe:
            httpGet: { path: /readyz, port: probes }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /livez, port: probes }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
---
# A drain of nodes leaves one pod that can lead.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: worker
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app: worker }
