#!/usr/bin/env bash
# Boots a one-node cluster and runs the suite in it. main.rs starts this as PID 1 of fresh namespaces,
# so the node has no route out and all of it ends with this script.
#   node.sh STATE_FOLDER KUBERNETES_BIN_FOLDER KUBE_HANDOVER EXAMPLE_OPERATOR SUITE [FILTER...]
set -euo pipefail
declare -r state=$1 kubernetes=$2 example=$4 suite=$5
declare handover=$3
declare -r address=10.77.0.1 cgroup=${state##*/}
shift 5
export PATH=$kubernetes:$PATH:/usr/sbin KUBECONFIG=$state/kubeconfig
cd "$state"

daemon() { "$@" >"$1.log" 2>&1 & }

await() {
  local -i deadline=$((SECONDS + 180))
  until "$@" >await.log 2>&1; do
    ((SECONDS < deadline)) || { echo "gave up on: $*" >&2; cat await.log >&2; return 1; }
    sleep 0.5
  done
}

hide_host() {
  hostname node
  local folder setting
  for folder in /run /var/lib /var/log; do mount -t tmpfs none "$folder"; done
  # The kubelet would write these host-wide settings. It gets files that already have its values.
  for folder in kernel vm; do mount -o bind,ro "/proc/sys/$folder" "/proc/sys/$folder"; done
  for setting in kernel/panic:10 kernel/panic_on_oops:1 vm/overcommit_memory:1; do
    echo "${setting#*:}" >"/run/${setting//\//.}"
    mount -o bind "/run/${setting//\//.}" "/proc/sys/${setting%:*}"
  done
  mount --make-rshared /
}

# Mounted afresh in a cgroup namespace, each hierarchy has the caller's own cgroup as its root.
nest_cgroups() {
  local -r root=/sys/fs/cgroup
  local controllers name
  mount -t tmpfs none $root
  while IFS=: read -r _ controllers _; do
    [[ $controllers ]] || continue
    name=${controllers#name=}
    mkdir "$root/$name"
    mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "$root/$name"
    mkdir "$root/$name/$cgroup"
  done </proc/self/cgroup
  cp $root/cpuset/cpuset.{cpus,mems} "$root/cpuset/$cgroup/"
  # By default all pods together would weigh as much as one other process on a busy host.
  echo $((20 * 1024)) >"$(echo $root/*/"$cgroup"/cpu.shares)"
}

# The `kubernetes` Service's address belongs to the node, so that no pod has to wait for kube-proxy.
# Without a MAC address of its own, the bridge would take a new one whenever a pod comes or goes.
make_network() {
  ip -batch - <<END
link set lo up
address add 10.78.0.1/32 dev lo
link add pods up address 02:77:00:00:00:01 type bridge
address add $address/24 dev pods
route add 10.78.0.0/24 dev pods
END
  mkdir cni
  cat >cni/pods.conflist <<END
{ "name": "pods", "cniVersion": "1.0.0", "plugins": [{
  "type": "bridge", "bridge": "pods", "isDefaultGateway": true,
  "ipam": { "type": "host-local", "subnet": "${address%.1}.0/24" } }] }
END
}

start_control_plane() {
  local -r token=$(openssl rand -hex 20) ca=$state/pki/apiserver.crt
  echo "$token,suite,suite,system:masters" >users.csv
  openssl ecparam -genkey -name prime256v1 -noout -out accounts.key
  daemon etcd --data-dir=/run/etcd
  daemon kube-apiserver --etcd-servers=http://localhost:2379 --advertise-address=$address --secure-port=443 \
    --cert-dir=pki --token-auth-file=users.csv --authorization-mode=RBAC --service-cluster-ip-range=10.78.0.0/24 \
    --service-account-{key,signing-key}-file=accounts.key --service-account-issuer=https://node \
    --kubelet-preferred-address-types=InternalIP
  {
    kubectl config set-cluster node --server=https://$address --certificate-authority="$ca"
    kubectl config set-credentials suite --token="$token"
    kubectl config set-context node --cluster=node --user=suite
    kubectl config use-context node
  } >/dev/null
  await kubectl get --raw /readyz
  local -ra lone=(--kubeconfig="$KUBECONFIG" --secure-port=0 --leader-elect=false)
  daemon kube-scheduler "${lone[@]}"
  daemon kube-controller-manager "${lone[@]}" --root-ca-file="$ca" \
    --controllers=deployment,replicaset,serviceaccount,root-ca-cert-publisher,nodelifecycle,garbagecollector,job,endpoint,endpointslice,endpointslicemirroring
}

# [stop_signal=SIG] [capability=CAP] import_image NAME ENTRYPOINT_JSON PATH_IN_IMAGE=PROGRAM...
# The image holds those programs and the shared libraries that they need, and nothing else.
import_image() {
  local -r name=$1 entrypoint=$2 folder=/run/image
  local entry library
  mkdir -p $folder/files
  for entry in "${@:3}"; do
    install -D "${entry#*=}" "$folder/files${entry%%=*}"
    [[ -z ${capability:-} ]] || setcap "$capability=+ep" "$folder/files${entry%%=*}"
    for library in $(ldd "${entry#*=}" 2>/dev/null | grep -Eo '/\S+'); do
      install -D "$library" "$folder/files$library"
    done
  done
  tar --xattrs -cf $folder/layer.tar -C $folder/files .
  printf '{"os":"linux","architecture":"%s","config":{"User":"65532:65532","Entrypoint":%s,"StopSignal":"%s"},"rootfs":{"type":"layers","diff_ids":["sha256:%.64s"]}}' \
    "$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')" "$entrypoint" "${stop_signal:-}" \
    "$(sha256sum $folder/layer.tar)" >$folder/config.json
  printf '[{"RepoTags":["%s"],"Config":"config.json","Layers":["layer.tar"]}]' "$name" >$folder/manifest.json
  tar -c -C $folder manifest.json config.json layer.tar | ctr --namespace k8s.io images import - >/dev/null
  rm -r $folder
}

# import_release OCI_ARCHIVE: what release/image has built. The other images then get their binary from it.
import_release() {
  local -ra images=(ctr --namespace k8s.io images)
  skopeo --tmpdir /run copy --quiet "oci-archive:$1" docker-archive:/run/release.tar:kube-handover:0.1.0
  "${images[@]}" import /run/release.tar >/dev/null
  mkdir /run/release
  "${images[@]}" mount "$("${images[@]}" list --quiet | grep /kube-handover:)" /run/release >/dev/null
  handover=/run/release/kube-handover
}

# The images carry the names in deploy/, so the manifests apply as they are.
start_runtime() {
  cat >containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
disable_apparmor = true
restrict_oom_score_adj = true
sandbox_image = "pause:1"
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "$state/cni"
END
  daemon containerd --config containerd.toml
  await ctr version
  import_image pause:1 '["/busybox","sleep","inf"]' /busybox="$(command -v busybox)"
  if [[ ${KUBELET_SUITE_IMAGE:-} ]]; then
    import_release "$KUBELET_SUITE_IMAGE"
  else
    import_image kube-handover:0.1.0 '["/kube-handover"]' /kube-handover="$handover"
  fi
  import_image my-controller:1 '["/controller"]' /controller="$suite" /kube-handover="$handover"
  import_image my-worker:1 '["/worker"]' /worker="$suite" /kube-handover="$handover"
  stop_signal=SIGQUIT import_image my-nginx:1 '["/start-nginx"]' /start-nginx="$suite" /nginx=/usr/sbin/nginx /kube-handover="$handover"
  import_image my-redis:1 '["redis-server"]' /bin/redis-server=/usr/bin/redis-server /bin/redis-cli=/usr/bin/redis-cli \
    /bin/sh=/bin/sh /kube-handover="$handover"
  # These two have the binary for its libraries, which one that is not static needs wherever it is injected.
  import_image my-job:1 '[]' /busybox="$(command -v busybox)" /kube-handover="$handover"
  capability=cap_net_bind_service import_image my-httpd:1 '[]' /busybox="$(command -v busybox)" /kube-handover="$handover"
  import_image my-widgets:1 '[]' /operator="$example" /one-leader="${KUBELET_SUITE_ONE_LEADER:-$example}" /kube-handover="$handover"
  import_image my-operator:1 '["/operator"]' /operator="$suite" /kube-controller-manager="$kubernetes/kube-controller-manager"
}

start_kubelet() {
  cat >kubelet.json <<END
{ "kind": "KubeletConfiguration", "apiVersion": "kubelet.config.k8s.io/v1beta1",
  "cgroupRoot": "/$cgroup", "cgroupDriver": "cgroupfs", "failSwapOn": false, "oomScoreAdj": 0,
  "featureGates": { "KubeletInUserNamespace": true },
  "makeIPTablesUtilChains": false, "resolvConf": "", "volumePluginDir": "/run/volume-plugins",
  "authentication": { "anonymous": { "enabled": true }, "webhook": { "enabled": false } }, "authorization": { "mode": "AlwaysAllow" },
  "imageGCHighThresholdPercent": 100, "localStorageCapacityIsolation": false, "evictionHard": { "memory.available": "1Mi" } }
END
  daemon kubelet --config=kubelet.json --kubeconfig="$KUBECONFIG" --node-ip=$address
  # The zeros keep it from changing the kernel's settings.
  daemon kube-proxy --kubeconfig="$KUBECONFIG" --proxy-mode=nftables --oom-score-adj=0 --conntrack-max-per-core=0 \
    --conntrack-tcp-timeout-{established,close-wait}=0
  await kubectl wait node/node --for=condition=Ready --timeout=5s
}

hide_host
nest_cgroups
make_network
start_control_plane
start_runtime
start_kubelet
declare -i status=0
KUBELET_SUITE_NODE=$address "$suite" "$@" || status=$?
((status == 0)) || cp -r /var/log/pods .
exit $status
