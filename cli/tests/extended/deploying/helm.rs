//! `inject` as a post-renderer, through a release's whole life.

use std::{os::unix::fs::symlink, process::Output};

use super::*;

const HOOK: &str =
    "apiVersion: v1\nkind: ConfigMap\nmetadata: { name: hook, annotations: { helm.sh/hook: pre-upgrade } }\n";

struct Release {
    version: Binary,
    namespace: Namespace,
}

impl Release {
    /// Of a chart with these objects, in which `:1` ends only an image's name.
    async fn new(version: Binary, objects: &str) -> Self {
        let release = Self { version, namespace: Namespace::new().await };
        let home = release.namespace.directory();
        symlink(executable(), home.join("kube-handover")).unwrap();
        write(home, "chart/Chart.yaml", "apiVersion: v2\nname: app\nversion: 1.0.0\n");
        write(home, "chart/templates/all.yaml", &objects.replace(":1\n", ":{{ .Values.tag }}\n"));
        write(home, "chart/templates/hook.yaml", HOOK);
        if version == Binary::Helm4 {
            stdout(release.helm(&format!("plugin install {DEPLOY}/helm")));
        }
        release
    }

    fn helm(&self, args: &str) -> Output {
        let (home, kubeconfig) = (self.namespace.directory(), self.namespace.admin().kubeconfig());
        let mut helm = command(binary(self.version));
        helm.env_clear().env("HOME", home).env("PATH", home).env("KUBECONFIG", kubeconfig);
        helm.current_dir(home).args(args.split_whitespace()).output().unwrap()
    }

    fn upgrade(&self, tag: u8, flags: &str) -> Output {
        self.helm(&format!("upgrade --install app ./chart --set tag={tag} {flags}"))
    }
}

fn post_renderer(flags: &str) -> String {
    let words = format!("inject --lease=operator --image=handover:1 {flags}");
    let words = String::from_iter(words.split(' ').map(|word| format!(" --post-renderer-args={word}")));
    format!("--post-renderer=kube-handover{words}")
}

async fn life_of_a_release(version: Binary) {
    let release = Release::new(version, WEB).await;
    let (namespace, wrapped) = (&release.namespace, post_renderer(&format!("--run {WEB_FLAGS}")));
    let upgrade = |tag, flags: &str| stdout(release.upgrade(tag, flags));
    let specs = || ["deploy/web", "service/web"].map(|it| get(namespace, it)["spec"].take());
    let rights = || kubectl(namespace, "get roles,rolebindings -o name", "").lines().count();

    upgrade(1, "");
    let original = specs();
    let live = kubectl(namespace, "get deploy/web service/web -o yaml", "");
    refuses(WEB_FLAGS, &live, "Helm's post-renderer");
    stdout(attempt(&format!("-o patch {WEB_FLAGS}"), live));

    for tag in [1, 2] {
        upgrade(tag, &wrapped);
        let workload = get(namespace, "deploy/web");
        assert_contains(
            &command_line(&workload.to_string()),
            &["--liveness-probe=", "-- /start-nginx $$HOME"],
        );
        let container = main_container(&workload);
        assert_eq!(container["image"], format!("my-nginx:{tag}"));
        assert_eq!(container["startupProbe"]["httpGet"]["path"], "/livez");
        assert_eq!(container["livenessProbe"]["httpGet"]["httpHeaders"], Value::Null);
        assert_eq!((&specs()[1]["selector"]["kube-handover/leader-only"], rights()), (&json!("true"), 2));
    }
    upgrade(1, "");
    assert_eq!((specs(), rights()), (original, 0));

    stdout(release.helm("uninstall app"));
    upgrade(1, &wrapped);
    assert_eq!(rights(), 2);
}

#[tokio::test]
async fn helm_3_wraps_upgrades_and_unwraps() {
    life_of_a_release(Binary::Helm3).await;
}

#[tokio::test]
async fn helm_4_wraps_upgrades_and_unwraps() {
    life_of_a_release(Binary::Helm4).await;
}

#[tokio::test]
async fn a_release_of_helm_4_that_was_wrapped_by_kubectl_can_be_mended() {
    let release = Release::new(Binary::Helm4, OPERATOR).await;
    let (namespace, wrapped) = (&release.namespace, post_renderer(RELEASE_AFTER));
    stdout(release.upgrade(1, ""));
    let original = get(namespace, "deploy/operator")["spec"].take();
    kubectl(namespace, APPLY, &inject(RELEASE_AFTER, stdout(release.helm("get manifest app"))));
    assert_contains(&String::from_utf8_lossy(&release.upgrade(2, "").stderr), &["conflict"]);

    kubectl(
        namespace,
        "replace -f -",
        &stdout(remove(&kubectl(namespace, "get deploy/operator -o yaml", ""))),
    );
    kubectl(namespace, "delete role,rolebinding operator-kube-handover", "");
    stdout(release.upgrade(2, &format!("{wrapped} --force-conflicts")));
    stdout(release.upgrade(3, &wrapped));
    assert_contains(&command_line(&get(namespace, "deploy/operator").to_string()), &["release-after"]);
    stdout(release.upgrade(1, ""));
    assert_eq!(get(namespace, "deploy/operator")["spec"], original);
}
