//! `inject` as a post-renderer, through a release's whole life.

use std::{os::unix::fs::symlink, process::Output};

use super::*;

const HOOK: &str =
    "apiVersion: v1\nkind: ConfigMap\nmetadata: { name: hook, annotations: { helm.sh/hook: pre-upgrade } }\n";

fn helm(version: Binary, namespace: &Namespace, args: &str) -> Output {
    let home = namespace.directory();
    let mut helm = command(binary(version));
    helm.env_clear().env("HOME", home).env("PATH", home).env("KUBECONFIG", namespace.admin().kubeconfig());
    helm.current_dir(home).args(args.split_whitespace()).output().unwrap()
}

async fn life_of_a_release(version: Binary) {
    let namespace = Namespace::new().await;
    let (home, helm) = (namespace.directory(), |args: &str| stdout(helm(version, &namespace, args)));
    symlink(executable(), home.join("kube-handover")).unwrap();
    write(home, "chart/Chart.yaml", "apiVersion: v2\nname: web\nversion: 1.0.0\n");
    write(home, "chart/templates/web.yaml", &WEB.replace("my-nginx:1", "my-nginx:{{ .Values.tag }}"));
    write(home, "chart/templates/hook.yaml", HOOK);
    if version == Binary::Helm4 {
        helm(&format!("plugin install {DEPLOY}/helm"));
    }
    let words = format!("inject --run --lease=web --image=handover:1 {WEB_FLAGS}");
    let words = String::from_iter(words.split(' ').map(|word| format!(" --post-renderer-args={word}")));
    let wrapped = format!("--post-renderer=kube-handover{words}");
    let upgrade =
        |tag: u8, more: &str| helm(&format!("upgrade --install web ./chart --set tag={tag} {more}"));
    let specs = || ["deploy/web", "service/web"].map(|it| get(&namespace, it)["spec"].take());
    let rights = || kubectl(&namespace, "get roles,rolebindings -o name", "").lines().count();

    upgrade(1, "");
    let original = specs();
    let live = kubectl(&namespace, "get deploy/web service/web -o yaml", "");
    refuses(WEB_FLAGS, &live, "Helm's post-renderer");
    stdout(attempt(&format!("-o patch {WEB_FLAGS}"), live));

    for tag in [1, 2] {
        upgrade(tag, &wrapped);
        let workload = get(&namespace, "deploy/web");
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

    helm("uninstall web");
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
