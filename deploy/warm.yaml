# A program with a passive mode, on warm standby: it runs in every pod, and works only in the one that leads.
# Redis is the example. Passive, it is the replica of a primary that does not exist, and refuses writes.
# This moves the right to write, and no data. Add the binary to the image as run.yaml says.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: redis
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  minReadySeconds: 5 # Without a --ready-url, this gives a new pod's program its time to start.
  selector:
    matchLabels: { app: redis }
  template:
    metadata:
      labels: { app: redis, kube-handover/metrics: "true" } # For podmonitor.yaml.
    spec:
      serviceAccountName: elector
      terminationGracePeriodSeconds: 10
      topologySpreadConstraints: # A standby on the leader's node would be lost with it.
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: redis }
          matchLabelKeys: [pod-template-hash] # The old pods of a rollout do not count.
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: redis
          image: my-redis:1
          resources:
            requests: { cpu: 50m } # Without a request, a busy node runs this pod last.
          command:
            - /kube-handover
            - run
            - --lease=redis
            - --lease-duration=180s
            - --renew-deadline=120s
            - --retry-period=3s
            - --drain-timeout=7s # Leaves 3 s of the grace period for the release.
            - --release-timeout=9s # What the grace period leaves after a usual stop.
            - --http=:8080
            # Redis has no URL that says when it has started, so promote waits for it. Only with -e does
            # redis-cli fail when Redis answers with an error.
            - --promote=sh -c 'until redis-cli -e ping >/dev/null 2>&1; do sleep 0.05; done; exec redis-cli -e replicaof no one'
            - --demote=redis-cli -e replicaof 127.0.0.1 1
            - --
            - redis-server
            - --replicaof
            - 127.0.0.1
            - "1"
            - --save
            - ""
            - --loglevel
            - warning
            - --protected-mode # Set a password, or a NetworkPolicy, before you keep anything in it.
            - "no"
          ports:
            - { name: redis, containerPort: 6379 }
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
  name: redis
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app: redis }
