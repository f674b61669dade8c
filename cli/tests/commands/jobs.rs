//! `run --wait-timeout` and `run --once`.

use kube_handover_lab::{
    Fault, Judge, Namespace, Process, Proxy, Requests, Signal, Work, commands::*, eventually,
};

const FLOCK: &str = "--once --wait-timeout=0";

#[tokio::test]
async fn it_gives_up_on_a_holder_at_work_and_leaves_the_lease_as_it_was() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    let _holder = leader(namespace.admin(), &judge, Work::Prompt, "").await;
    let proxy = Proxy::start_plain(namespace.admin());
    let began = std::time::Instant::now();
    let mut jobs = ["--wait-timeout=0", FLOCK, "--wait-timeout=4s"]
        .map(|flags| Process::spawn(&mut run_script(proxy.access(), flags, "echo working")));
    for job in &mut jobs {
        assert_eq!(job.exited().await.code(), Some(75));
        assert_contains(&job.line("gave_up").await.text, &["first_"]);
        assert_eq!((job.stdout(), job.count("ERROR")), (String::new(), 0));
    }
    assert!(began.elapsed().as_secs() >= 4);
    assert!(proxy.log(Requests::writes()).is_empty());
}

#[tokio::test]
async fn a_skipped_run_can_count_as_a_success_and_a_failed_one_still_fails() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    let mut job = run_script(namespace.admin(), &format!("{FLOCK} --skipped-exit-code=0"), "exit 75");
    exits(75, &mut job).await;
    let _holder = leader(namespace.admin(), &judge, Work::Prompt, "").await;
    exits(0, &mut job).await.line("gave_up").await;
}

#[tokio::test]
async fn it_takes_a_free_lease_waits_a_silent_holder_out_and_gives_the_commands_code() {
    let namespace = Namespace::new().await;
    namespace.create_lease(LEASE, held_by("crashed", 2)).await;
    for code in [0, 3] {
        let job =
            exits(code, &mut run_script(namespace.admin(), FLOCK, &format!("echo working; exit {code}")))
                .await;
        assert_eq!((job.count("working"), namespace.holder(LEASE).await), (1, None));
    }
}

#[tokio::test]
async fn of_copies_that_start_at_once_one_works_and_the_rest_give_up() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    let start = |_| Process::spawn(&mut run_work(namespace.admin(), &judge, "copy", Work::Prompt, FLOCK));
    let mut copies: Vec<_> = (0..4).map(start).collect();
    let left = async || (copies.iter().map(|copy| copy.count("gave_up")).sum::<usize>() == 3).then_some(());
    eventually("three have given up", left).await;
    for copy in copies.iter_mut().filter(|copy| copy.count("gave_up") == 1) {
        assert_eq!(copy.exited().await.code(), Some(75));
    }
    judge.started(1).await;
    assert_eq!(judge.starts().len(), 1);
}

#[tokio::test]
async fn copies_that_may_wait_each_work_once_and_in_turn() {
    let namespace = Namespace::new().await;
    let script = format!(
        "mkdir {0} && sleep 0.2 && rmdir {0} && echo done",
        namespace.directory().join("lock").display()
    );
    let start = |_| Process::spawn(&mut run_script(namespace.admin(), "--once --wait-timeout=10m", &script));
    for mut copy in (0..3).map(start).collect::<Vec<_>>() {
        assert_eq!((copy.exited().await.code(), copy.stdout().trim()), (Some(0), "done"));
    }
}

#[tokio::test]
async fn an_acquisition_that_is_still_under_way_when_it_gives_up_cannot_land() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    exits(0, &mut run_script(namespace.admin(), "", "true")).await;
    let proxy = Proxy::start_plain(namespace.admin());
    let held = proxy.inject(Requests::claims("job"), Fault::Hang);
    let mut job = Process::spawn(&mut run_work(proxy.access(), &judge, "job", Work::Prompt, FLOCK));
    held.struck(1).await;
    let mut holder = leader(namespace.admin(), &judge, Work::Prompt, "").await;
    assert_eq!(job.exited().await.code(), Some(75));

    assert_eq!(holder.terminate().await.code(), Some(143));
    for late in proxy.log(Requests::claims("job")) {
        let request = http::Request::put(&late.path).body(late.body.to_vec().into()).unwrap();
        assert_eq!(namespace.client().send(request).await.unwrap().status(), 409);
    }
    assert_eq!(namespace.holder(LEASE).await, None);
}

#[tokio::test]
async fn once_a_term_that_is_cut_short_fails_although_the_command_exits_0() {
    for cause in ["step_down", "lease_deleted", "lease_taken", "shutdown"] {
        let (namespace, judge) = (Namespace::new().await, Judge::new());
        let mut job = leader(namespace.admin(), &judge, Work::Prompt, "--once").await;
        let _asking = match cause {
            "step_down" => {
                Some(Process::spawn(&mut handover(namespace.admin(), &format!("step-down {LEASE}"))))
            }
            _ => None,
        };
        match cause {
            "lease_deleted" => namespace.delete_lease(LEASE).await,
            "lease_taken" => drop(namespace.patch_lease(LEASE, held_by("usurper", 180)).await),
            "shutdown" => job.signal(Signal::TERM),
            _ => {}
        }
        let code = job.exited().await.code();
        // A Lease that is taken leaves the command little time, so on a busy machine it may be killed.
        assert!(code == Some(1) || (cause, code) == ("lease_taken", Some(137)), "{cause}: {code:?}");
        assert_contains(&job.line("cut_short").await.text, &[cause]);
        assert_eq!(judge.starts().len(), 1);
        assert_eq!(namespace.holder(LEASE).await.as_deref(), (cause == "lease_taken").then_some("usurper"));
    }
}

#[tokio::test]
async fn once_a_standby_that_is_stopped_has_not_done_the_job() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    namespace.create_lease(LEASE, held_by("other", 180)).await;
    let mut job = standby(namespace.admin(), &judge, "--once").await;
    assert_eq!(job.terminate().await.code(), Some(1));
    job.line("cut_short").await;
}

#[tokio::test]
async fn once_is_refused_with_promote_before_anything_starts() {
    let namespace = Namespace::new().await;
    let mut run = run_script(namespace.admin(), "--once --promote=true --demote=true", "echo started >&2");
    fails_with(&mut run, &["--once cannot be used with --promote"]).await;
}
