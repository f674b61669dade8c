# Has the Prometheus Operator scrape the pods that have this label, in any namespace.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: kube-handover
spec:
  namespaceSelector: { any: true }
  selector:
    matchLabels: { kube-handover/metrics: "true" }
  podMetricsEndpoints:
    - port: probes
      path: /metrics
      interval: 15s
      scrapeTimeout: 10s # alerts.yaml counts on no more than this.
