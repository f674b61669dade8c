//! What only a kubelet and a runtime show of `inject`: capabilities, the expansion of words, and a Job's outcome.

use kube::ResourceExt;
use serde_json::json;

use crate::{
    app::{App, MANIFESTS},
    revisions::{IMAGE, wait_for_rollout},
};

fn httpd(name: &str) -> App {
    App::from_files(name, &[&format!("{MANIFESTS}/httpd.yaml")])
}

pub fn low_port(name: &str) -> String {
    let app = httpd(name);
    let logs =
        |which| String::from_iter(app.pods().iter().filter_map(|pod| app.log(&[&pod.name_any(), which])));
    app.create(&app.deployment);
    wait_for_rollout(&app);

    let live = app.kubectl(&["get", "deployment", "httpd", "-o=yaml"]);
    app.inject(&live, &["--run", "--lease=httpd", IMAGE, "--no-entrypoint"], "apply");
    app.until("the program to pass its probe", || {
        logs("--previous=false").contains("command_healthy").then_some(())
    });

    // The control.
    app.kubectl(&[
        "patch",
        "deployment",
        "httpd",
        r#"-p={"spec":{"template":{"spec":{"securityContext":{"sysctls":null}}}}}"#,
    ]);
    app.until("the program to lose its port", || {
        logs("--previous").contains("Permission denied").then_some(())
    });
    "it listens on port 80 behind the wrapper, and not without the sysctl".into()
}

pub fn jobs(name: &str) -> String {
    let app = httpd(name);
    let start = |name: &str, script: &str| {
        let mut pod = json!(app.deployment)["spec"]["template"]["spec"].take();
        let context = json!({ "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] } });
        pod["containers"] = json!([{ "name": "main", "image": "my-job:1", "securityContext": context }]);
        pod["restartPolicy"] = "Never".into();
        let spec = json!({ "backoffLimit": 0, "template": { "spec": pod } });
        let job =
            json!({ "apiVersion": "batch/v1", "kind": "Job", "metadata": { "name": name }, "spec": spec });
        let flags = [
            "--run",
            "--lease=report",
            IMAGE,
            "--wait-timeout=0",
            "--skipped-exit-code=0",
            "--crash-takeover",
        ];
        app.inject(
            &job.to_string(),
            &[&flags[..], &["--", "/busybox", "sh", "-c", script]].concat(),
            "create",
        );
    };
    let log_once_complete = |job| {
        app.kubectl(&["wait", job, "--for=condition=Complete", "--timeout=150s"]);
        app.log(&[job]).unwrap()
    };
    start("first", "[ $$ -gt 1 ] && echo worked");
    assert!(log_once_complete("job/first").contains("worked\n"));

    start("long", "echo working; exec /busybox sleep 600");
    app.until("the long job to work", || app.log(&["job/long"]).filter(|log| log.contains("working\n")));
    start("skipped", "echo worked");
    assert!(!log_once_complete("job/skipped").contains("worked\n"));
    app.kubectl(&["delete", "jobs", "--all", "--wait=false"]);
    "a run and a skipped run both complete".into()
}
