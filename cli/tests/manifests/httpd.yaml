# A program that is not root and listens on port 80, by a capability of its file. Its image has no entry point.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: httpd
spec:
  replicas: 1
  selector:
    matchLabels: { app: httpd }
  template:
    metadata:
      labels: { app: httpd }
    spec:
      terminationGracePeriodSeconds: 4
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
      - name: httpd
        image: my-httpd:1
        args: [/busybox, httpd, -f, -p, "80", -h, /etc]
        env:
        - { name: PORT, value: "80" }
        - { name: QUOTED, value: '"' }
        readinessProbe:
          exec: # The kubelet fills in the first two, and leaves the third to the shell.
            command: [/busybox, sh, -c, "/busybox wget -qO- http://127.0.0.1:$(PORT)/hosts && [ '$(QUOTED)' = $(echo '\"') ]"]
          periodSeconds: 1
          timeoutSeconds: 5
        securityContext:
          allowPrivilegeEscalation: false
          capabilities: { drop: [ALL], add: [NET_BIND_SERVICE] }
