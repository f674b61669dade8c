//! No message repeats a credential.

use kube_handover_lab::{Namespace, Process, command, commands::*, free_port, inject};
use serde_json::json;

const SECRET: &str = "hunter2";

#[track_caller]
fn assert_says_only(process: &Process, cause: &str) {
    let output = process.stdout() + &process.stderr();
    assert!(output.contains(cause) && !output.contains(SECRET), "{cause}: {output}");
}

#[tokio::test]
async fn a_refusal_names_the_cause_and_not_the_secret() {
    let namespace = Namespace::new().await;
    let get = |fields: &str| format!(r#"{{"httpGet":{{"port":1,{fields}}}}}"#);
    for (flag, value, cause) in [
        ("promote", "http://admin:hunter2@localhost/p", "no user"),
        ("promote", "http://admin:a hunter2@localhost/p", "no user"),
        ("promote", "https://localhost/p?token=hunter2", "begins with http://"),
        ("promote", "admin:hunter2@localhost/p", "cannot start"),
        ("promote", "PASSWORD=hunter2 true", "cannot start"),
        ("promote", "'true -a hunter2'", "cannot start"),
        ("demote", "true -a hunter2 && true", "sh -c"),
        ("demote", "true -a 'hunter2", "quote"),
        ("ready-url", "http://admin:hunter2@localhost/", "not valid"),
        ("ready-url", "http://admin:hunter2?@localhost/", "not valid"),
        ("health-url", "admin:hunter2@localhost", "not valid"),
        ("health-url", "ftp://localhost/#hunter2", "not valid"),
        ("standby-probe", r#"{"exec":{"command":"true -a hunter2"}}"#, "expected a sequence"),
        ("startup-probe", r#"{"exec":{"command":["true","hunter2"]}"#, "JSON"),
        ("liveness-probe", &get(r#""httpHeaders":["Authorization: hunter2"]"#), "expected a header"),
        ("liveness-probe", &get(r#""httpHeaders":[{"name":"Authorization: hunter2"}]"#), "header name"),
        ("readiness-probe", &get(r#""httpHeaders":[{"name":"A","value":"hunter2\n"}]"#), "control"),
        ("readiness-probe", &get(r#""host":"admin:hunter2@localhost""#), "neither a name"),
        ("retry-period", "http://admin:hunter2@localhost/", "--retry-period"),
        ("http", "http://admin:hunter2@localhost/", "cannot listen"),
    ] {
        let variable = format!("KUBE_HANDOVER_{}", flag.to_uppercase().replace('-', "_"));
        for as_variable in [false, true] {
            let mut run = handover(namespace.admin(), "run --lease=app");
            run.env("KUBE_HANDOVER_PROMOTE", "true").env("KUBE_HANDOVER_DEMOTE", "true");
            match as_variable {
                true => run.env(&variable, value),
                false => run.arg(format!("--{flag}={value}")),
            };
            let mut run = Process::spawn(run.args(["--", "true"]));
            assert!(!run.exited().await.success(), "{value}");
            assert_says_only(&run, cause);
        }
    }
    let stray = exits(2, command(executable()).args(["wait", "a", "http://admin:hunter2@localhost/"])).await;
    assert_says_only(&stray, "unexpected argument");
}

#[test]
fn inject_does_not_repeat_a_containers_command() {
    for (command, cause) in [
        (json!(["/worker", "--password", SECRET]), "entry point does not count"),
        (json!(["/worker --password hunter2"]), "entry point does not count"),
        (json!("/worker --password hunter2"), "not a list of strings"),
    ] {
        let refusal = inject::attempt("-- /other", inject::worker(json!({}), json!({ "command": command })));
        assert!(!String::from_utf8_lossy(&refusal.stderr).contains(SECRET), "{refusal:?}");
        inject::assert_refusal(refusal, cause);
    }
}

#[tokio::test]
async fn the_log_has_no_query_header_or_argument_of_a_check_at_any_level() {
    let (namespace, port) = (Namespace::new().await, free_port());
    let headers = json!([{ "name": "Authorization", "value": SECRET }]);
    let probes = [
        json!({ "httpGet": { "port": port, "path": "/?token=hunter2", "httpHeaders": headers } }),
        json!({ "exec": { "command": ["false", SECRET] } }),
        json!({ "exec": { "command": ["false hunter2"] } }),
    ];
    for format in ["text", "json"] {
        let flags = format!(
            "--log-level=trace --log-format={format} --ready-url=http://127.0.0.1:{port}/?token={SECRET}"
        );
        let mut run = handover(namespace.admin(), &format!("run --lease=app {flags}"));
        let mut run = Process::spawn(
            run.args(probes.iter().map(|it| format!("--standby-probe={it}"))).args(["--", "true"]),
        );
        for check in ["ready-url-1", "standby-probe-1", "standby-probe-2", "standby-probe-3"] {
            run.line(check).await;
        }
        run.terminate().await;
        assert_says_only(&run, &format!("127.0.0.1:{port}"));
    }
}

#[tokio::test]
async fn the_password_in_a_servers_url_is_not_shown() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    let config = json!({
        "clusters": [{ "name": "a", "cluster": { "server": format!("http://admin:{SECRET}@127.0.0.1:{port}") } }],
        "contexts": [{ "name": "a", "context": { "cluster": "a" } }],
        "current-context": "a",
    });
    let file = folder.path().join("config");
    std::fs::write(&file, config.to_string()).unwrap();
    for name in ["status", "demo"] {
        let process = exits(1, command(executable()).args([name, "--kubeconfig"]).arg(&file)).await;
        assert_says_only(&process, &format!("***@127.0.0.1:{port}"));
    }
}
