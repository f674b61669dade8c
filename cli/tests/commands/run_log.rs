//! What `run` logs, and the variables that set the log up.

use kube_handover_lab::{Namespace, commands::*};

#[tokio::test]
async fn a_command_that_fails_ends_its_term_as_work_failed() {
    let namespace = Namespace::new().await;
    for (script, code, ended) in
        [("exit 3", 3, "work_failed"), ("kill -KILL $$", 137, "work_failed"), ("exit 0", 0, "work_finished")]
    {
        let run = exits(code, &mut run_script(namespace.admin(), "", script)).await;
        assert_contains(&run.line("released the Lease").await.text, &[ended]);
        assert_eq!(run.count(&format!("the command exited with code {code}")), usize::from(code != 0));
    }
}

#[tokio::test]
async fn an_empty_variable_means_the_default() {
    let namespace = Namespace::new().await;
    let mut run = run_script(namespace.admin(), "", "echo \"as $KUBE_HANDOVER_IDENTITY\"");
    for name in
        ["KUBE_HANDOVER_LOG_LEVEL", "KUBE_HANDOVER_LOG_FORMAT", "POD_NAME", "POD_NAMESPACE", "HTTPS_PROXY"]
    {
        run.env(name, "");
    }
    let run = exits(0, &mut run).await;
    assert_contains(&run.line("reason=\"command_started\"").await.text, &["INFO"]);
    assert_eq!(run.count("DEBUG"), 0);
    assert!(!reported(&run, "as ").await.starts_with('_'));
}
