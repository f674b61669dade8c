# A web server in the usual shape, with its Service. It knows nothing of kube-handover.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: web
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector:
    app: web
  ports:
  - { name: http, port: 80, targetPort: http }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  selector:
    matchLabels:
      app: web
  template:
    metadata:
      labels:
        app: web
    spec:
      serviceAccountName: web
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: web
        image: my-nginx:1
        env:
        - name: FAULT
          value: none
        ports:
        - name: http
          containerPort: 8000
        startupProbe:
          tcpSocket: { port: http }
          periodSeconds: 1
          failureThreshold: 10
        readinessProbe:
          httpGet: { path: /health, port: http }
          periodSeconds: 2
        livenessProbe:
          httpGet:
            path: /health
            port: http
            httpHeaders:
            - { name: X-Probe, value: "$(FAULT)" }
          periodSeconds: 2
          timeoutSeconds: 2
        resources:
          requests: { cpu: 50m }
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
