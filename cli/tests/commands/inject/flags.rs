//! The wrapper's own flags, and jobs.

use super::*;

fn plain() -> String {
    worker(json!({}), json!({}))
}

#[test]
fn they_reach_the_wrapper_and_stay_in_a_later_run() {
    let flags = "--lease-duration=3m --renew-deadline=2m --retry-period=3s --revision=v2 --fenced --http=:9090 \
                 --health-url=http://localhost/health --start-timeout=5m --health-timeout=20s --drain-timeout=5s \
                 --ready-url=http://localhost/a --ready-url=http://$(POD_IP)/b";
    let output = inject(flags, plain());
    let given = Vec::from_iter(flags.split_whitespace());
    assert_contains(&command_line(&output), &given);
    assert_eq!(inject("--drain-timeout=5s", &output), output);
    let later = command_line(&inject("--fenced=false --ready-url=http://localhost/c", &output));
    assert_contains(&later, &["--fenced=false", "localhost/c", "--revision=v2"]);
    assert!(!later.contains("localhost/a"), "{later}");
}

#[test]
fn what_the_wrapper_would_refuse_is_refused_now() {
    for (flags, cause) in [
        ("--lease-duration=5s", "above the renew deadline"),
        ("--retry-period=3", "each with a unit"),
        ("--drain-timeout=28s", "allows a --drain-timeout of 27s"),
        ("--health-url=localhost", "must start with http://"),
        ("--start-timeout=1m", "would also need"),
        ("--promote=/promote", "would also need --demote"),
        ("--promote=a&&b --demote=c", "sh -c"),
        ("--once", "no Job or CronJob"),
        ("--wait-timeout=0", "no Job or CronJob"),
        ("--revision=", "1 to 253 bytes"),
        ("--revision=a\u{7}b", "1 to 253 bytes"),
        ("--holder=$(POD_NAME)", "cannot be used with"),
        ("--release-after --retry-period=3s", "cannot be used with"),
        ("--release-after --keep-service=a", "cannot be used with"),
    ] {
        refuses(flags, plain(), cause);
    }
    refuses(&format!("--revision={}", "x".repeat(254)), plain(), "1 to 253 bytes");
    let refusal = attempt("--promote=http://admin:secret@localhost/ --demote=a", plain());
    assert!(!String::from_utf8_lossy(&refusal.stderr).contains("secret"));
    assert_refusal(refusal, "--promote");
    inject(
        "--promote=a",
        worker(json!({}), json!({ "env": [{ "name": "KUBE_HANDOVER_DEMOTE", "value": "b" }] })),
    );
}

#[test]
fn it_says_that_the_program_now_needs_the_api_server_until_the_deadline_is_chosen() {
    let input =
        worker(json!({ "serviceAccountName": "worker" }), json!({ "ports": [{ "containerPort": 80 }] }));
    let said = warnings("", &input);
    assert_contains(&said, &["needs_api_server", "10s", "--renew-deadline"]);
    assert_eq!(said.lines().count(), 1, "{said}");
    assert_eq!(warnings("--lease-duration=3m --renew-deadline=2m", &input), "");
}

#[test]
fn crash_takeover_brings_its_witness() {
    let witness = |output: &str| pod_spec(&objects(output)[0])["initContainers"][1].clone();
    let output = inject(
        "--crash-takeover",
        worker(json!({}), json!({ "resources": { "limits": { "memory": "1Gi" } } })),
    );
    assert_contains(&command_line(&output), &[" --crash-takeover "]);
    let found = witness(&output);
    assert_eq!(
        (&found["args"], &found["restartPolicy"]),
        (&json!(["witness", "--lease=operator"]), &json!("Always"))
    );
    assert_eq!(
        (&found["image"], &found["resources"]["limits"]),
        (&json!("handover:1"), &json!({ "memory": "64Mi" }))
    );
    for flags in ["--no-witness", "--crash-takeover=false"] {
        assert_eq!(witness(&inject(flags, &output)), Value::Null);
    }
    let without = inject("--no-witness", &output);
    assert_eq!(inject("", &without), without);
    assert_eq!(witness(&inject("--no-witness=false", without)), found);
    let shared = worker(json!({ "shareProcessNamespace": true }), json!({}));
    assert_eq!(witness(&inject("--crash-takeover", &shared)), Value::Null);
    assert_contains(&warnings("--crash-takeover", shared), &["no_witness"]);
}

#[test]
fn a_job_runs_once_and_a_skipped_run_can_be_a_success() {
    const SKIP: &str = "--wait-timeout=0 --skipped-exit-code=0";
    for kind in ["Job", "CronJob"] {
        assert_contains(&command_line(&inject("", job(kind).to_string())), &[" --once "]);
        let output = inject(SKIP, job(kind).to_string());
        assert_contains(&command_line(&output), &["--skipped-exit-code=0 --wait-timeout=0 --once "]);
        assert!(!output.contains("TEMPLATE_HASH") && output.contains("/readyz"), "{output}");
    }
    let both = format!("{}{}", plain(), job("CronJob"));
    refuses("", &both, "one of deployment/worker, cronjob/report");
    assert!(inject("--once", &both).starts_with(plain().trim_end()));
    assert!(inject(RELEASE_AFTER, &both).contains(&job("CronJob").to_string()));

    let mut hook = job("Job");
    hook["metadata"]["annotations"] = json!({ "argocd.argoproj.io/hook": "PreSync" });
    assert_contains(&warnings("", hook.to_string()), &["hook_before_rights"]);
    let mut several = job("Job");
    several["spec"]["completions"] = 3.into();
    refuses(SKIP, several.to_string(), "would skip for each other");
    refuses("--promote=a --demote=b", job("Job").to_string(), "a job cannot have --promote");
    refuses("--skipped-exit-code=0", job("Job").to_string(), "would also need --wait-timeout");
    let generated = job("Job").to_string().replace(r#""name":"report""#, r#""generateName":"report-""#);
    assert_eq!(objects(&inject("", generated))[1]["metadata"]["name"], "report-kube-handover");
}
