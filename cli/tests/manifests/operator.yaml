# A Go operator in the usual shape, which elects on the Lease `operator`. It knows nothing of kube-handover.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: operator
spec:
  replicas: 1
  selector:
    matchLabels:
      control-plane: operator
  template:
    metadata:
      labels:
        control-plane: operator
    spec:
      serviceAccountName: operator
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true # The image names the user.
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: manager
        image: my-operator:1
        command:
        - /operator
        args:
        - --leader-elect
        - --leader-elect-lease-duration=180s
        - --leader-elect-renew-deadline=120s
        - --leader-elect-retry-period=3s
        - --secure-port=8443
        - --authentication-skip-lookup
        readinessProbe:
          httpGet: { path: /healthz, port: 8443, scheme: HTTPS }
          periodSeconds: 2
        livenessProbe:
          httpGet: { path: /healthz, port: 8443, scheme: HTTPS }
          initialDelaySeconds: 60
        resources:
          requests: { cpu: 50m, memory: 64Mi }
          limits: { cpu: 1, memory: 256Mi }
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
        volumeMounts: []
      volumes: []
