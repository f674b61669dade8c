//! A Go operator at 180/120/3 s, adopted by the commands in docs/programs.md as they stand there.

use std::{env, os::unix::fs::symlink, process::Command, time::Duration};

use crate::{
    app::{App, MANIFESTS},
    summary,
};

const GUIDE: &str = include_str!("../../../docs/programs.md");
const ROLLOUTS: usize = 2;
/// client-go polls at most 2.2 retry periods apart, and the pod that it takes over in may still be starting.
const LIMIT: Duration = Duration::from_secs(15);

pub fn go_operator(name: &str) -> String {
    let app = App::from_files(
        name,
        &[&format!("{MANIFESTS}/operator-rights.yaml"), &format!("{MANIFESTS}/operator.yaml")],
    );
    let section = GUIDE.split_once("\n## A Go operator\n").expect("the guide's section").1;
    // The first block sets the variables.
    let mut blocks = section.split("```sh\n").skip(2).map(|block| block.split_once("```").unwrap().0);
    let [inject, free] = [(); 2].map(|()| blocks.next().unwrap());
    let holder = || app.kubectl(&["get", "lease", "operator", "-o=jsonpath={.spec.holderIdentity}"]);
    app.start();

    let unwrapped = app.settle();
    // The second block fails unless the old pod has left the Lease held.
    shell(name, &[inject, free].concat());
    let first = unwrapped.gap_until(&app.successor(&unwrapped));

    let state = || (holder(), app.kubectl(&["get", "deployment", "operator", "-o=jsonpath={.spec}"]));
    let before = state();
    shell(name, inject);
    assert_eq!(state(), before, "the second time");

    let mut gaps = Vec::new();
    for _ in 0..ROLLOUTS {
        let log = app.kubectl(&["logs", &app.settle().pod]);
        assert!(!log.is_empty() && !log.contains("lease_unused"), "{log}");
        gaps.extend(app.roll_out());
    }
    let report =
        format!("gap in the first rollout, freed by hand, {first:.1?}; in later ones {}", summary(&mut gaps));
    assert!(gaps.iter().all(|gap| *gap < LIMIT), "over {LIMIT:?}: {report}");
    report
}

fn shell(namespace: &str, script: &str) {
    let home = tempfile::tempdir().unwrap();
    symlink(crate::executable(), home.path().join("kube-handover")).unwrap();
    let output = Command::new("bash")
        .args(["-euo", "pipefail", "-c", script])
        .env("HOME", home.path())
        .env("PATH", format!("{}:{}", home.path().display(), env::var("PATH").unwrap()))
        .envs([
            ("ns", namespace),
            ("deploy", "operator"),
            ("lease", "operator"),
            ("image", "kube-handover:0.1.0"),
        ])
        .output()
        .unwrap();
    assert!(output.status.success(), "{script}{}", String::from_utf8_lossy(&output.stderr));
}
