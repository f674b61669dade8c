# A program with a passive mode, on warm standby: it runs in every pod, and works only in the one that leads.
# Redis 7 is the example. Passive, it is the replica of a primary that does not exist, and listens on loopback only.
# This moves the right to write, and no data. Add the binary to the image as run.yaml says, and make two passwords:
#   kubectl create secret generic redis --from-literal=admin="$(openssl rand -hex 24)" --from-literal=app="$(openssl rand -hex 24)"
# Clients log in as the user `app`, who cannot promote. Keep `admin` to these pods.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: redis
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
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
            # PING gives an error while a dump is being loaded, and only with -e does redis-cli then fail.
            - '--standby-probe={"exec":{"command":["redis-cli","-e","ping"]},"periodSeconds":2,"timeoutSeconds":2}'
            - --promote=sh -c 'redis-cli -e replicaof no one && exec redis-cli -e config set bind "* -::*"'
            # Clients lose their connections and cannot come back here, so they find the new leader.
            - >-
              --demote=sh -c 'redis-cli -e config set bind 127.0.0.1 &&
              redis-cli -e client kill type normal && redis-cli -e client kill type pubsub &&
              exec redis-cli -e replicaof 127.0.0.1 1'
            - --
            - sh
            - -c
            - >- # Redis overwrites its arguments as it starts, so the passwords do not stay in `ps`.
              exec redis-server --replicaof 127.0.0.1 1 --bind 127.0.0.1 --save "" --loglevel warning
              --requirepass "${REDISCLI_AUTH:?}" --user app on ">${APP_PASSWORD:?}" "~*" "&*" +@all -@admin
          env:
            - name: REDISCLI_AUTH
              valueFrom: { secretKeyRef: { name: redis, key: admin } }
            - name: APP_PASSWORD
              valueFrom: { secretKeyRef: { name: redis, key: app } }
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
