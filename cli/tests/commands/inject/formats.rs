//! Files as people have them.

use super::*;

const CONFIG: &str =
    "# Source: chart/config.yaml\nkind:   ConfigMap\napiVersion: v1\ndata: {a: 'é', b: 0755}\n";

#[test]
fn helms_output_only_gains_lines() {
    let operator = OPERATOR.replace("        volumeMounts: []\n      volumes: []\n", "");
    let input =
        format!("---\n{CONFIG}---\n# Source: chart/empty.yaml\n\n---\n{operator}--- # last\n{CONFIG}---\n");
    let output = inject(RELEASE_AFTER, &input);
    let mut lines = output.lines();
    for line in input.lines() {
        assert!(lines.any(|it| it == line), "{line:?} is gone or has moved:\n{output}");
    }
    assert!(
        output.starts_with(&format!("---\n{CONFIG}---\n"))
            && output.ends_with(&format!("# last\n{CONFIG}---\n"))
    );
    assert_contains(
        &output,
        &["        - --release-timeout=9s\n        - \"--\"\n        - /operator\n", "\nkind: RoleBinding\n"],
    );
}

#[test]
fn line_ends_and_encodings_make_no_difference() {
    for input in [format!("{CONFIG}---\n{OPERATOR}"), worker(json!({}), json!({}))] {
        let clean = inject(RELEASE_AFTER, &input);
        let with_mark = format!("\u{feff}{input}");
        assert_eq!(inject(RELEASE_AFTER, &with_mark), clean);
        assert_eq!(
            inject(RELEASE_AFTER, Vec::from_iter(with_mark.encode_utf16().flat_map(u16::to_le_bytes))),
            clean
        );
        assert_eq!(inject(RELEASE_AFTER, input.trim_end()), clean);
        assert_eq!(inject(RELEASE_AFTER, input.replace('\n', "\r\n")), clean.replace('\n', "\r\n"));
    }
}

#[test]
fn a_list_stays_one_list_and_only_the_chosen_workload_changes() {
    let deployment = objects(&worker(json!({}), json!({}))).remove(0);
    let mut set = deployment.clone();
    set["kind"] = json!("StatefulSet");
    let list = json!({ "apiVersion": "v1", "kind": "List", "items": [set, deployment] });
    let [output] = objects(&inject("--workload=sts/worker", list.to_string())).try_into().unwrap();
    let kinds = Vec::from_iter(output["items"].as_array().unwrap().iter().map(|item| item["kind"].clone()));
    assert_eq!(kinds, ["StatefulSet", "Role", "RoleBinding", "Deployment"]);
    assert_eq!(main_container(&output["items"][0])["command"][1], "run");
    assert_eq!(output["items"][3], deployment);
}
