//! The flags of `run` and `release-after` as variables.

use kube_handover_lab::{Namespace, command, commands::*};

const SHOW: [&str; 4] = ["--", "sh", "-c", "env | grep ^KUBE_HANDOVER_ | sort"];

/// The variable of each flag in the wrapper's help.
async fn variables_of(wrapper: &str) -> Vec<String> {
    let help = exits(0, command(executable()).args([wrapper, "--help"])).await.stdout();
    let flags =
        help.lines().filter_map(|line| line.trim_start().trim_start_matches("-n, ").strip_prefix("--"));
    let names = flags.filter_map(|flag| flag.split([' ', '[']).next());
    let variable = |name: &str| name.replace("identity", "identity-name").to_uppercase().replace('-', "_");
    names.map(|name| format!("KUBE_HANDOVER_{}", variable(name))).collect()
}

#[tokio::test]
async fn every_empty_variable_is_unset_and_the_command_inherits_only_those_of_the_log() {
    let namespace = Namespace::new().await;
    for wrapper in ["run", "release-after"] {
        let variables = variables_of(wrapper).await;
        assert!(variables.len() > 10, "{variables:?}");
        let mut run = handover(namespace.admin(), wrapper);
        run.envs(variables.iter().map(|name| (name, ""))).env("KUBE_HANDOVER_LEASE", LEASE);
        run.env("KUBE_HANDOVER_PORT", "tcp://10.0.0.1:80").env("KUBE_HANDOVER_SERVICE_HOST", "10.0.0.1");
        let shown = exits(0, run.args(SHOW)).await.stdout();
        let names = shown.lines().filter_map(|line| line.strip_prefix("KUBE_HANDOVER_")?.split('=').next());
        let names: Vec<_> = names.filter(|name| !["IDENTITY", "TOKEN"].contains(name)).collect();
        assert_eq!(names, ["LOG_FORMAT", "LOG_LEVEL", "PORT", "SERVICE_HOST"], "{wrapper}");
    }
}

#[tokio::test]
async fn a_run_is_set_up_by_variables_and_a_run_inside_it_is_not() {
    let (namespace, elsewhere) = (Namespace::new().await, Namespace::new().await);
    let mut run = handover(namespace.admin(), "run --");
    run.arg(executable()).args(["run", "--lease=inner"]).args(SHOW).envs([
        ("KUBE_HANDOVER_LEASE", "outer"),
        ("KUBE_HANDOVER_NAMESPACE", elsewhere.name()),
        ("KUBE_HANDOVER_IDENTITY_NAME", "named"),
        ("KUBE_HANDOVER_IDENTITY", "never-read"),
        ("KUBE_HANDOVER_LEASE_DURATION", "3m"),
        ("KUBE_HANDOVER_CRASH_TAKEOVER", "false"),
        ("POD_NAME", "pod"),
    ]);
    assert_contains(&exits(0, &mut run).await.stdout(), &["KUBE_HANDOVER_IDENTITY=pod_"]);
    let mark = async |namespace: &Namespace, name| {
        namespace.lease(name).await.unwrap().metadata.annotations.unwrap()["kube-handover/term"].clone()
    };
    assert_contains(&mark(&elsewhere, "outer").await, &["named_", "\"durationSeconds\":180"]);
    assert_contains(&mark(&namespace, "inner").await, &["pod_", "\"durationSeconds\":15"]);
}

#[tokio::test]
async fn the_command_line_comes_first_and_switches_take_a_value() {
    let namespace = Namespace::new().await;
    for (flag, variable, is_on) in [
        ("", "true", true),
        ("", "false", false),
        ("--crash-takeover=false", "true", false),
        ("--crash-takeover", "false", true),
    ] {
        let mut run =
            handover(namespace.admin(), &format!("-n {} run --lease={LEASE} {flag} sh -c", namespace.name()));
        run.arg("echo ready; exec sleep 100").env("KUBE_HANDOVER_CRASH_TAKEOVER", variable);
        run.env("KUBE_HANDOVER_LEASE", "other").env("KUBE_HANDOVER_NAMESPACE", "other");
        let mut run = kube_handover_lab::Process::spawn(&mut run);
        reported(&run, "ready").await;
        let annotations = namespace.lease(LEASE).await.unwrap().metadata.annotations.unwrap();
        let opted_in =
            annotations["kube-handover/term"].contains("proof") || run.count("proof_unavailable") > 0;
        assert_eq!(opted_in, is_on, "{flag} with {variable}");
        run.terminate().await;
    }
}

#[tokio::test]
async fn an_error_names_the_variable() {
    for (name, value) in [("KUBE_HANDOVER_RETRY_PERIOD", "2"), ("KUBE_HANDOVER_FENCED", "maybe")] {
        let run = exits(2, command(executable()).args(["run", "--lease=a", "true"]).env(name, value)).await;
        assert_contains(&run.stderr(), &[name, value]);
    }
}
