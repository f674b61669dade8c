//! COMMAND ends when it has to: when the wrapper is killed, and when the wrapper can get nothing more from the system.

use kube_handover_lab::{Namespace, Process, Proxy, Signal, command, commands::*, eventually};
use rustix::process::geteuid;

#[tokio::test]
async fn a_command_that_changes_its_user_dies_with_the_wrapper_and_so_does_its_group() {
    // Only root can change its user. Anyone else does by hand what the kernel does then.
    let change = if geteuid().is_root() { "--reuid=65534" } else { "--pdeathsig=clear" };
    for wrapper in ["run", "release-after"] {
        let namespace = Namespace::new().await;
        let mut inner =
            handover(namespace.admin(), &format!("{wrapper} --lease=app -- setpriv {change} sh -c"));
        inner.arg("sleep 100 & echo ready $$ $!; exec sleep 100");
        let mut process = Process::spawn(&mut through(&["setsid"], &inner));
        let family = reported(&process, "ready ").await;
        assert!(family.split(' ').all(is_alive));
        process.signal(Signal::KILL);
        eventually("both are dead", async || (!family.split(' ').any(is_alive)).then_some(())).await;
    }
}

#[tokio::test]
async fn with_no_descriptor_left_descendants_in_other_sessions_are_still_killed() {
    let namespace = Namespace::new().await;
    let script = r#"trap '' TERM; setsid sh -c 'setsid sleep 100 & echo ready $$ $!; wait' & wait"#;
    let mut run = Process::spawn(&mut run_script(namespace.admin(), "--drain-timeout=100ms", script));
    let family = reported(&run, "ready ").await;
    exits(0, command("prlimit").args(["--nofile=3:", &format!("--pid={}", run.id())])).await;
    assert_eq!(run.terminate().await.code(), Some(137));
    assert_eq!((family.split(' ').any(is_alive), run.count("command_unkillable")), (false, 0));
}

#[tokio::test]
async fn with_no_thread_or_process_left_it_still_kills_logs_and_releases() {
    // The limit does not bind root. Another user needs a capability to read root's files.
    let bound: &[&str] = match geteuid().is_root() {
        true => {
            &["setpriv", "--reuid=65534", "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
        }
        false => &["env"],
    };
    let script = r#"sh -c "trap '' TERM; echo ready \$\$; exec sleep 100" & wait"#;
    for wrapper in ["run", "release-after"] {
        let namespace = Namespace::new().await;
        let proxy = Proxy::start(namespace.admin());
        let flags = "--lease=app --identity=pod-1 --drain-timeout=100ms --release-timeout=1m";
        let mut inner = handover(proxy.access(), &format!("{wrapper} {flags} -- sh -c"));
        let mut process = Process::spawn(&mut through(bound, inner.arg(script)));
        let stubborn = reported(&process, "ready ").await;
        if wrapper == "release-after" {
            namespace.create_lease(LEASE, held_by("pod-1_x", 180)).await;
        }
        exits(
            0,
            &mut through(bound, command("prlimit").args(["--nproc=0", &format!("--pid={}", process.id())])),
        )
        .await;
        proxy.close_connections();
        process.terminate().await;
        assert_contains(&process.stderr(), &["command_killed", "reason=\"released\""]);
        assert_eq!((is_alive(&stubborn), namespace.holder(LEASE).await), (false, None), "{wrapper}");
    }
}
