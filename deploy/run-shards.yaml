# Any program, run once for each of 12 shards, which the pods share. It needs role.yaml and shards.yaml.
# Add the binary to the program's image:
#   COPY --from=kube-handover:0.1.0 /kube-handover /kube-handover
# or use an init container, as release-after.yaml does.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: consumer
spec:
  replicas: 3
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app: consumer }
  template:
    metadata:
      labels: { app: consumer, kube-handover/metrics: "true" } # For podmonitor.yaml.
    spec:
      serviceAccountName: elector
      terminationGracePeriodSeconds: 10
      topologySpreadConstraints: # A node that is lost should take few shards with it.
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: consumer }
          matchLabelKeys: [pod-template-hash] # The old pods of a rollout do not count.
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: consumer
          image: my-consumer:1
          resources:
            requests: { cpu: 50m } # A memory limit has to allow for all 12 copies in one pod.
          command:
            - /kube-handover
            - run
            - --lease=consumer
            - --shards=12 # Each copy finds its own in KUBE_HANDOVER_SHARD.
            # - --health-url=http://localhost:{9000+shard}/health # If each copy listens on a port of its own.
            - --drain-timeout=7s # Leaves 3 s of the grace period for the release.
            - --release-timeout=9s # What the grace period leaves after a usual stop.
            # - --stop-signal=QUIT # If the image has a STOPSIGNAL, as nginx's does.
            - --http=:8080
            - --
            - /consumer
          env:
            - name: KUBE_HANDOVER_TEMPLATE_HASH # Tells a new revision, which has to prove itself, from the old.
              valueFrom: { fieldRef: { fieldPath: "metadata.labels['pod-template-hash']" } }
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
# A drain of nodes takes one pod at a time.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: consumer
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app: consumer }
