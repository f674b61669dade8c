# Helm 4 takes only a plugin as its post-renderer. This one is the kube-handover on PATH:
#   helm plugin install deploy/helm
apiVersion: v1
type: postrenderer/v1
name: kube-handover
version: 0.1.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: kube-handover
