//! `-o patch` and `-o rights`.

use super::*;

fn build(folder: &Path) -> String {
    stdout(command(binary(Binary::Kustomize)).arg("build").arg(folder).output().unwrap())
}

/// In no order, of objects or of what a patch merges. A pod's containers keep theirs.
fn content(yaml: &str) -> Value {
    fn sort(field: &str, value: &mut Value) {
        match value {
            Value::Array(items) => {
                items.iter_mut().for_each(|item| sort("item", item));
                if ["", "env", "ports", "initContainers", "volumes", "volumeMounts"].contains(&field) {
                    items.sort_by_key(Value::to_string);
                }
            }
            Value::Object(fields) => fields.iter_mut().for_each(|(field, value)| sort(field, value)),
            _ => {}
        }
    }
    let mut objects = Value::Array(serde_saphyr::from_multiple(yaml).unwrap());
    sort("", &mut objects);
    objects
}

/// The patch, in a layer over `base`, has to give what `inject` gives by itself.
fn assert_patches(base: &str, flags: &str) {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    write(folder, "base/all.yaml", base);
    write(folder, "base/kustomization.yaml", "resources: [all.yaml]\nnamespace: shop\n");
    let rendered = build(&folder.join("base"));
    let patch = stdout(attempt(&format!("-o patch {flags}"), &rendered));
    write(folder, "patch.yaml", &patch);
    write(folder, "rights.yaml", &stdout(attempt(&format!("-o rights {flags}"), &rendered)));
    // Flux and Argo CD have it inline.
    for entry in [json!({ "path": "patch.yaml" }), json!({ "patch": patch })] {
        let layer = json!({ "resources": ["base", "rights.yaml"], "patches": [entry] });
        write(folder, "kustomization.yaml", &layer.to_string());
        assert_eq!(content(&build(folder)), content(&inject(flags, &rendered)));
    }
}

#[test]
fn the_patch_wraps_a_workload_and_turns_its_service() {
    assert_patches(WEB, WEB_FLAGS);
    assert_patches(OPERATOR, RELEASE_AFTER);
}

#[test]
fn the_patch_wraps_a_second_container_and_a_cron_job() {
    let proxy = "      containers:\n      - { name: proxy, image: proxy }\n";
    assert_patches(&WEB.replace("      containers:\n", proxy), &format!("--container=web {WEB_FLAGS}"));
    assert_patches(&job("CronJob").to_string(), "--wait-timeout=0 --skipped-exit-code=0");
}

#[test]
fn the_patch_of_a_wrapped_workload_can_take_the_witness_away() {
    let (folder, wrapped) = (tempfile::tempdir().unwrap(), inject(WEB_FLAGS, WEB));
    write(folder.path(), "all.yaml", &wrapped);
    write(folder.path(), "patch", &stdout(attempt("-o patch --no-witness", &wrapped)));
    write(folder.path(), "kustomization.yaml", "resources: [all.yaml]\npatches: [{ path: patch }]\n");
    assert_eq!(content(&build(folder.path())), content(&inject("--no-witness", wrapped)));
}

#[test]
fn the_patch_outlasts_a_new_image_and_a_new_variable() {
    let folder = tempfile::tempdir().unwrap();
    let later = WEB
        .replace("my-nginx:1", "my-nginx:2")
        .replace("env:\n", "env:\n        - { name: NEW, value: a }\n");
    write(folder.path(), "all.yaml", &later);
    for what in ["patch", "rights"] {
        write(folder.path(), what, &stdout(attempt(&format!("-o {what} {WEB_FLAGS}"), WEB)));
    }
    write(folder.path(), "kustomization.yaml", "resources: [all.yaml, rights]\npatches: [{ path: patch }]\n");
    assert_eq!(content(&build(folder.path())), content(&inject(WEB_FLAGS, later)));
}
