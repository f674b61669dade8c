//! `install`, the kubectl plugin, help and completions.

use std::{fs, os::unix::fs::PermissionsExt};

use kube_handover_lab::{Binary, Namespace, binary, command, commands::*};

#[tokio::test]
async fn install_copies_the_binary_for_any_user_and_over_an_old_copy() {
    let folder = tempfile::tempdir().unwrap();
    let installed = folder.path().join("kube-handover");
    exits(
        0,
        &mut through(
            &["sh", "-c", "umask 077; exec \"$@\"", "sh"],
            command(executable()).arg("install").arg(folder.path()),
        ),
    )
    .await;
    exits(0, command(&installed).arg("install").arg(&installed)).await;
    assert_eq!(fs::metadata(&installed).unwrap().permissions().mode() & 0o777, 0o755);
    assert_eq!(fs::metadata(&installed).unwrap().len(), fs::metadata(executable()).unwrap().len());
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    fails_with(
        command(executable()).arg("install").arg(installed.join("below")),
        &["cannot install", "below"],
    )
    .await;
}

#[tokio::test]
async fn it_is_a_kubectl_plugin_under_that_name() {
    let namespace = Namespace::new().await;
    namespace.create_lease(LEASE, held_by("somebody", 180)).await;
    std::os::unix::fs::symlink(executable(), namespace.directory().join("kubectl-handover")).unwrap();
    let plugin = async |args: &[&str]| {
        let mut kubectl = command(binary(Binary::Kubectl));
        kubectl
            .env("PATH", namespace.directory())
            .env("KUBECONFIG", namespace.admin().in_namespace("other").kubeconfig());
        exits(0, kubectl.arg("handover").args(args)).await.stdout()
    };
    assert_contains(&plugin(&["status", LEASE, "-n", namespace.name()]).await, &["somebody"]);
    assert_contains(&plugin(&["status", "--help"]).await, &["Usage: kubectl handover status"]);
}

#[tokio::test]
async fn every_command_has_examples_and_completions() {
    let commands = [
        "run",
        "release-after",
        "prestop",
        "witness",
        "status",
        "step-down",
        "wait",
        "check",
        "fence",
        "install",
        "bench",
        "demo",
        "completions",
        "version",
    ];
    for name in commands {
        let help = exits(0, command(executable()).args([name, "--help"])).await.stdout();
        assert_contains(help.split_once("Examples:").unwrap().1, &[&format!("kube-handover {name}")]);
    }
    for shell in ["bash", "zsh", "fish"] {
        let script = exits(0, command(executable()).args(["completions", shell])).await.stdout();
        assert_contains(&script, &commands);
    }
}
