//! Every way in which kubectl finds a cluster. Each case leads for a moment, and reads the result.

use std::{fs, process::Command};

use base64::{Engine, engine::general_purpose::STANDARD};
use kube_handover_lab::{Binary, Namespace, Process, Proxy, binary, command, commands::*, eventually};
use serde_json::{Value, json};

/// `finding` says where the cluster is. The Lease must then turn up in `namespace`.
async fn works(namespace: &Namespace, finding: impl Fn(&mut Command) -> &mut Command) {
    exits(0, finding(&mut command(executable())).args(["run", "--lease=app", "--", "true"])).await;
    exits(0, finding(&mut command(executable())).args(["status", LEASE])).await;
    namespace.delete_lease(LEASE).await;
}

async fn file_works(namespace: &Namespace, content: impl AsRef<[u8]>) {
    let path = namespace.directory().join("config");
    fs::write(&path, content).unwrap();
    works(namespace, |command| command.arg("--kubeconfig").arg(&path)).await;
}

#[tokio::test]
async fn any_encoding_and_relative_paths() {
    let namespace = Namespace::new().await;
    let (admin, folder) = (namespace.admin(), namespace.directory());
    fs::copy(admin.authority_file(), folder.join("ca.crt")).unwrap();
    fs::write(folder.join("token"), admin.token() + "\n").unwrap();
    let (server, name) = (admin.url(), namespace.name());
    let yaml = format!(
        "current-context: c\ncontexts:\n- name: c\n  context: {{cluster: c, user: u, namespace: {name}}}\n\
         clusters:\n- name: c\n  cluster:\n    server: {server}\n    certificate-authority: ca.crt\n\
         users:\n- name: u\n  user:\n    tokenFile: token\n"
    );
    let windows = format!("\u{feff}{}", yaml.replace('\n', "\r\n"));
    file_works(&namespace, &yaml).await;
    file_works(
        &namespace,
        format!(
            "current-context: repeated\n{}---\n",
            yaml.replace("contexts:", "contexts:\n- {name: bare, context: {}}")
        ),
    )
    .await;
    file_works(&namespace, &windows).await;
    file_works(&namespace, windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).await;
    works(&namespace, |command| command.current_dir(folder).arg("--kubeconfig=config")).await;
}

#[tokio::test]
async fn empty_fields_wrapped_base64_and_a_server_without_a_scheme() {
    let namespace = Namespace::new().await;
    let mut config = namespace.admin().kubeconfig_json();
    let mut authority = STANDARD.encode(fs::read(namespace.admin().authority_file()).unwrap());
    authority.insert(64, '\n');
    config["clusters"][0]["cluster"] = json!({ "server": namespace.admin().address(), "certificate-authority-data": authority, "proxy-url": "" });
    for field in ["client-certificate", "client-key-data", "username", "password", "as"] {
        config["users"][0]["user"][field] = json!("");
    }
    file_works(&namespace, config.to_string()).await;
}

#[tokio::test]
async fn plain_http_needs_no_trust_store_and_takes_no_https_proxy() {
    let namespace = Namespace::new().await;
    let (plain, unwanted) = (Proxy::start_plain(namespace.admin()), Proxy::start_plain(namespace.admin()));
    unwanted.go_down();
    let environment = [("HTTPS_PROXY", unwanted.access().url()), ("SSL_CERT_FILE", "/dev/null".into())];
    works(&namespace, |command| {
        command.env("KUBECONFIG", plain.access().kubeconfig()).envs(environment.clone())
    })
    .await;
}

#[tokio::test]
async fn a_credential_plugin() {
    let namespace = Namespace::new().await;
    let version = "client.authentication.k8s.io/v1";
    let status = json!({ "token": namespace.admin().token(), "expirationTimestamp": stamp(1) });
    let credential = json!({ "apiVersion": version, "kind": "ExecCredential", "status": status });
    let mut config = namespace.admin().kubeconfig_json();
    config["users"][0]["user"] = json!({
        "exec": { "apiVersion": version, "command": "echo", "args": [credential.to_string()], "interactiveMode": "Never" }
    });
    file_works(&namespace, config.to_string()).await;
}

#[tokio::test]
async fn what_a_failing_credential_plugin_prints_stays_out_of_the_error() {
    let namespace = Namespace::new().await;
    let path = namespace.directory().join("plugin-config");
    for (script, cause) in
        [("echo hunter2; exit 3", "exit status: 3"), ("echo '{hunter2: ['", "no ExecCredential")]
    {
        let mut config = namespace.admin().kubeconfig_json();
        config["users"][0]["user"] = json!({ "exec": {
            "apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script], "interactiveMode": "Never"
        }});
        fs::write(&path, config.to_string()).unwrap();
        for args in [&["status"][..], &["run", "--lease=app", "--", "true"]] {
            let failed = exits(1, command(executable()).args(args).env("KUBECONFIG", &path)).await;
            assert_eq!((failed.count(cause), failed.count("hunter2")), (1, 0));
        }
    }
}

#[tokio::test]
async fn lists_the_home_folder_and_the_flags() {
    let namespace = Namespace::new().await;
    let write = |name: &str, config: Value| {
        let path = namespace.directory().join(name);
        fs::write(&path, config.to_string()).unwrap();
        path.display().to_string()
    };
    let whole = namespace.admin().kubeconfig_json();
    let users = write("users", json!({ "current-context": "", "users": whole["users"] }));
    let mut rest = whole.clone();
    rest["users"] = Value::Null;
    let list = format!("/no/such/file::{users}:{}", write("rest", rest));
    works(&namespace, |command| command.env("KUBECONFIG", &list)).await;

    fs::create_dir(namespace.directory().join(".kube")).unwrap();
    write(".kube/config", whole);
    works(&namespace, |command| command.env("HOME", namespace.directory())).await;

    let mut elsewhere = namespace.admin().in_namespace("elsewhere").kubeconfig_json();
    elsewhere["current-context"] = json!("gone");
    let path = write("elsewhere", elsewhere);
    works(&namespace, |command| {
        command.args(["--kubeconfig", &path, "--context=lab", "-n", namespace.name()])
    })
    .await;
}

#[tokio::test]
async fn a_missing_or_broken_file_is_one_line_without_its_secrets() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("config");
    let status = || {
        let mut status = command(executable());
        status.arg("status").env("KUBECONFIG", &path);
        status
    };
    fails_with(command(executable()).arg("status"), &["no cluster", "--kubeconfig"]).await;
    fails_with(&mut status(), &["no kubeconfig", path.to_str().unwrap()]).await;
    fs::write(&path, "users:\n- name: u\n  user: {token: hunter2\n").unwrap();
    fails_with(&mut status(), &["cannot read the kubeconfig", "line"]).await;
    assert_eq!(exits(1, &mut status()).await.count("hunter2"), 0);
    fs::write(&path, "clusters: [{name: c}]\ncontexts: [{name: one}]").unwrap();
    fails_with(&mut status(), &["no current context", "[\"one\"]"]).await;
}

/// kubectl and the binary both get to the namespace with this file.
async fn works_as_for_kubectl(namespace: &Namespace, content: &str) {
    let path = namespace.directory().join("config");
    fs::write(&path, content).unwrap();
    let mut kubectl = command(binary(Binary::Kubectl));
    kubectl.env("HOME", namespace.directory()).args(["get", "leases", "--output=name"]);
    for program in [&mut kubectl, command(executable()).arg("status")] {
        assert_eq!(exits(0, program.env("KUBECONFIG", &path)).await.count("marker"), 1, "{content}");
    }
}

/// With one cluster, user and context, all of one name. `USERS`, `CLUSTERS` and `CONTEXTS` are in comments.
fn yaml(namespace: &Namespace, name: &str, user: &str) -> String {
    let (admin, home) = (namespace.admin(), namespace.name());
    let (server, authority) = (admin.url(), admin.authority_file());
    format!(
        "current-context: {name}\n\
         contexts:\n- name: {name}\n  context: {{cluster: {name}, user: {name}, namespace: {home}}}\n#CONTEXTS\n\
         clusters:\n- name: {name}\n  cluster: {{server: {server:?}, certificate-authority: {authority:?}}}\n#CLUSTERS\n\
         users:\n- name: {name}\n  user: {{{user}}}\n#USERS\n"
    )
}

#[tokio::test]
async fn names_that_look_like_values_and_nulls_anywhere() {
    let namespace = Namespace::new().await;
    namespace.create_lease("marker", json!({})).await;
    let token = format!("token: {}", namespace.admin().token());
    for name in ["12e4567", "1e+999", "tRUE", "yEs", "2024-01-01", "1:20", "infinity"] {
        works_as_for_kubectl(&namespace, &yaml(&namespace, name, &token)).await;
    }
    let unused = "- null\n\
        - {name: a, user: {exec: {args: [null], env: [null, {name: A, value: null, x: [1]}], interactiveMode: never}}}\n\
        - {name: b, user: {as-groups: [null], as-user-extra: {a: [null], b: null}, extensions: [null, {name: a}]}}\n\
        - {name: d, user: {auth-provider: {config: {a: null}}, token: 12e4567, unknown: 12e4567}}\n\
        preferences: {colors: null, extensions: [{}]}";
    let odd = yaml(&namespace, "c", &format!("{token}, client-key: no-certificate-needs-it"))
        .replace("#USERS", unused)
        .replace("#CONTEXTS", "- {name: ~, context: null}")
        .replace("#CLUSTERS", "-\n- {name: a, cluster: {extensions: [null, {name: a, extension: 12e4567}]}}");
    works_as_for_kubectl(&namespace, &odd).await;
}

#[tokio::test]
async fn a_plugin_gets_null_as_an_empty_word_and_other_words_as_they_are_written() {
    let namespace = Namespace::new().await;
    namespace.create_lease("marker", json!({})).await;
    let version = "client.authentication.k8s.io/v1";
    let status = json!({ "token": namespace.admin().token() });
    let credential = json!({ "apiVersion": version, "kind": "ExecCredential", "status": status });
    let script =
        json!(format!(r#"[ "$#,$1,$2,${{A-unset}},$B" = 2,,12e4567,,tRUE ] && echo '{credential}'"#));
    let user = format!(
        "exec: {{apiVersion: {version}, interactiveMode: Never, command: sh, args: [-c, {script}, sh, null, 12e4567], \
         env: [{{name: A, value: null}}, {{name: B, value: tRUE}}]}}"
    );
    works_as_for_kubectl(&namespace, &yaml(&namespace, "c", &user)).await;
}

#[tokio::test]
async fn spellings_that_only_kubectl_reads() {
    let namespace = Namespace::new().await;
    namespace.create_lease("marker", json!({})).await;
    let token = format!("token: {}", namespace.admin().token());
    let unused = r#"extensions: [{name: "it\'s", extension: {args: [apply, -f, -]}}]"#;
    works_as_for_kubectl(
        &namespace,
        &format!("{}\n{unused}\npreferences: {{}}# none\n", yaml(&namespace, "lab", &token)),
    )
    .await;
}

#[tokio::test]
async fn any_name_can_be_impersonated() {
    let namespace = Namespace::new().await;
    let path = namespace.directory().join("config");
    let kubectl = |args: &str| {
        let mut kubectl = command(binary(Binary::Kubectl));
        kubectl.env("HOME", namespace.directory()).env("KUBECONFIG", namespace.admin().kubeconfig());
        kubectl.args(args.split(' '));
        kubectl
    };
    namespace.create_lease("marker", json!({})).await;
    exits(0, &mut kubectl("create role reader --verb=list --resource=leases")).await;
    exits(0, &mut kubectl("create rolebinding reader --role=reader --user=josé --group=開発")).await;
    let token = format!("token: {}", namespace.admin().token());
    for whom in ["as: josé", "as: a, as-uid: é, as-groups: [b, 開発], as-user-extra: {é.example/%: [ü]}"]
    {
        let content = yaml(&namespace, "c", &format!("{token}, {whom}"));
        fs::write(&path, &content).unwrap();
        let may_list = async || {
            let mut kubectl = Process::spawn(kubectl("get leases").env("KUBECONFIG", &path));
            kubectl.exited().await.success().then_some(())
        };
        eventually("the Role takes effect", may_list).await;
        works_as_for_kubectl(&namespace, &content).await;
    }
    // As for kubectl, an empty flag leaves the file's choice.
    fs::write(&path, yaml(&namespace, "c", &format!("{token}, as: zoë"))).unwrap();
    fails_with(command(executable()).args(["status", "--as="]).env("KUBECONFIG", &path), &["zoë"]).await;
    fails_with(handover(namespace.admin(), "status").arg("--as=a\nb"), &["user to impersonate"]).await;
}
