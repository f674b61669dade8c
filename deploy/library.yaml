# A Rust program that uses the library on the Lease `controller`, and serves its probes on port 8080.
# To fit the grace period, set its drain timeout to 7 s and its release timeout to 9 s.
# Only the preStop hook needs the binary:
#   COPY --from=kube-handover:0.1.0 /kube-handover /kube-handover
apiVersion: apps/v1
kind: Deployment
metadata:
  name: controller
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app: controller }
  template:
    metadata:
      labels: { app: controller, kube-handover/metrics: "true" } # For podmonitor.yaml.
    spec:
      serviceAccountName: elector
      terminationGracePeriodSeconds: 10
      topologySpreadConstraints: # A standby on the leader's node would be lost with it.
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: controller }
          matchLabelKeys: [pod-template-hash] # The old pods of a rollout do not count.
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: controller
          image: my-controller:1
          resources:
            requests: { cpu: 50m } # Without a request, a busy node runs this pod last.
          lifecycle:
            preStop: # Optional: SIGTERM alone hands over just as fast.
              exec:
                command: [/kube-handover, prestop]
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
  name: controller
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app: controller }
