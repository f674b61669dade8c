//! `run` in a PID namespace whose /proc is another namespace's, or missing.

use kube_handover_lab::{Judge, Namespace, Process, Proxy, Work, commands::*};

#[tokio::test]
async fn a_cut_off_leaders_descendants_are_dead_before_its_successor_starts() {
    // One worker stays in COMMAND's process group, and one is three sessions away.
    let nested = r#"trap '' TERM; setsid sh -c 'setsid sh -c "trap - TERM; setsid \"\$@\" & wait" sh "$@" & wait' sh "$@" & wait"#;
    let plain = r#""$@" & wait"#;
    let (foreign, missing) = (r#"exec "$@""#, r#"mount -t tmpfs none /proc && exec "$@""#);
    let all = [(foreign, plain), (foreign, nested), (missing, plain), (missing, nested)].map(
        async |(proc, script)| {
            let (namespace, judge) = (Namespace::new().await, Judge::new());
            let proxy = Proxy::start(namespace.admin());
            let flags = "--lease=app --lease-duration=6s --renew-deadline=3s --retry-period=500ms";
            let mut run = handover(proxy.access(), &format!("run {flags} -- sh -c"));
            run.args([script, "sh"]).args(judge.work("first", Work::Stubborn));
            let unshare =
                ["unshare", "--map-root-user", "--pid", "--mount", "--kill-child", "sh", "-c", proc, "sh"];
            let first = Process::spawn(&mut through(&unshare, &run));
            judge.started(1).await;
            let _second = standby(namespace.admin(), &judge, "").await;

            proxy.cut_off();
            judge.started(2).await;
            judge.assert_no_overlap();
            assert_contains(&first.line("command_killed").await.text, &["lease_lost"]);
        },
    );
    futures::future::join_all(all).await;
}

#[tokio::test]
async fn a_child_from_before_the_wrapper_neither_dies_nor_hides_the_commands() {
    let namespace = Namespace::new().await;
    let script = "(trap 'echo asked; exit' TERM; kill $$; while :; do sleep 0.1; done) & wait";
    let entry_point = r#"(trap 'echo stranger hit' TERM; while :; do sleep 1; done) & exec "$@""#;
    let unshare =
        ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "sh", "-c", entry_point, "sh"];
    let run =
        exits(143, &mut through(&unshare, &run_script(namespace.admin(), "--drain-timeout=10m", script)))
            .await;
    assert_eq!((run.stdout().as_str(), namespace.holder(LEASE).await), ("asked\n", None));
}
