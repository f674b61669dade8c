//! What concerns a whole process: signals, the last resort and crashes. Each test runs a copy of itself.

use std::{env, future::pending, os::unix::process::ExitStatusExt, time::Duration};

use kube_handover::{
    Election, Error, Hook, Reason, Term,
    internals::prestop::{self, HandOver},
};
use kube_handover_lab::{
    Judge, Process, Proxy, Requests, Signal, Timings,
    scene::{LEASE, LONG, SHORT, Scene, enter, timed, work},
    seconds, this_test, throughout,
};

const JUDGE: &str = "TEST_JUDGE";

/// The candidate `a`, in a process of its own.
struct Child {
    process: Process,
    proxy: Proxy,
}

impl Child {
    /// In the copy, this runs `main` and exits. In the test, it starts the copy and waits until that works.
    async fn lead(
        timings: Timings,
        main: impl AsyncFnOnce(Election, Judge) -> Result<(), Error>,
    ) -> (Scene, Self) {
        if let Some(judge) = env::var_os(JUDGE) {
            tracing_subscriber::fmt().with_writer(std::io::stderr).init();
            let config = kube::Config::from_kubeconfig(&Default::default()).await.unwrap();
            let result =
                main(timed(Election::new(config, LEASE).identity("a"), timings), Judge::join(judge)).await;
            println!("returned {result:?}");
            std::process::exit(0);
        }
        let scene = Scene::new(timings).await;
        let child = Self::start(&scene);
        scene.judge.started(1).await;
        (scene, child)
    }

    fn start(scene: &Scene) -> Self {
        let (proxy, test) = (Proxy::start_plain(scene.namespace.admin()), this_test());
        let mut command = kube_handover_lab::command("sh");
        // An abort is to leave no core file.
        command.args(["-c", r#"ulimit -c 0; exec "$@""#, "sh"]).arg(test.get_program()).args(test.get_args());
        command.envs(proxy.access().environment()).env(JUDGE, scene.judge.directory());
        Self { process: Process::spawn(&mut command), proxy }
    }

    async fn aborted(&mut self) {
        assert_eq!(self.process.exited().await.signal(), Some(Signal::ABORT.as_raw()));
        assert!(self.proxy.log(Requests::releases()).is_empty());
    }
}

async fn plainly(election: Election, judge: Judge) -> Result<(), Error> {
    election.run(|term| work(judge.clone(), term)).await
}

fn blocks_its_thread(judge: &Judge, term: &Term) {
    let _shift = enter(judge, term);
    std::thread::sleep(Duration::MAX);
}

async fn hands_over_on(signal: Signal) {
    let (scene, mut a) = Child::lead(LONG, plainly).await;
    let _b = scene.candidate("b").stand_by().await;
    a.process.signal(signal);
    assert!(a.process.exited().await.success());
    assert_eq!(a.process.count("returned Ok"), 1);
    scene.judge.started(2).await;
    assert_eq!(scene.workers(), ["a", "b"]);
}

#[tokio::test]
async fn sigterm_hands_over() {
    hands_over_on(Signal::TERM).await;
}

#[tokio::test]
async fn sigint_hands_over() {
    hands_over_on(Signal::INT).await;
}

#[tokio::test]
async fn a_second_signal_forces_the_stop_and_still_releases() {
    let (scene, mut a) = Child::lead(LONG, async |election, judge| {
        let stubborn = async |term| {
            let _shift = enter(&judge, &term);
            pending::<()>().await;
        };
        election.drain_timeout(seconds(600)).run(stubborn).await
    })
    .await;
    let _b = scene.candidate("b").stand_by().await;
    a.process.signal(Signal::TERM);
    a.process.line("shutdown").await;
    throughout(seconds(2), "it drains", async || scene.judge.stops().is_empty()).await;
    a.process.signal(Signal::TERM);
    a.process.line("a second signal has come").await;
    a.process.line("returned Err(the work did not stop").await;
    scene.judge.started(2).await;
    assert_eq!(scene.workers(), ["a", "b"]);
}

#[tokio::test]
async fn a_sigterm_that_is_delivered_twice_counts_once() {
    let (_scene, mut a) = Child::lead(LONG, async |election, judge| {
        let slow = async |term: Term| {
            work(judge.clone(), term.clone()).await;
            // From here, since the first has been handled for certain, and only a moment ago.
            rustix::process::kill_process(rustix::process::getpid(), Signal::TERM).unwrap();
            tokio::time::sleep(seconds(1)).await;
        };
        election.lead(slow).await
    })
    .await;
    a.process.signal(Signal::TERM);
    assert_eq!(a.process.line("returned").await.text, "returned Ok(())");
}

#[tokio::test]
async fn one_signal_ends_every_election_and_the_process_lives_on() {
    let (scene, mut a) = Child::lead(LONG, async |election, judge| {
        let config = kube::Config::from_kubeconfig(&Default::default()).await.unwrap();
        tokio::try_join!(plainly(election, judge), timed(Election::new(config, "second"), LONG).serve())?;
        println!("still serving");
        pending().await
    })
    .await;
    scene.namespace.held_by("second", "").await;
    a.process.signal(Signal::TERM);
    a.process.line("still serving").await;
    assert_eq!((scene.holder().await, scene.namespace.holder("second").await), (None, None));
    throughout(seconds(2), "the process lives", async || a.process.is_running()).await;
}

#[tokio::test]
async fn an_application_that_owns_its_signals_gets_no_handlers() {
    let main = async |election: Election, judge| plainly(election.shutdown_on(pending::<()>()), judge).await;
    let (_scene, mut a) = Child::lead(LONG, main).await;
    assert_eq!(a.process.terminate().await.signal(), Some(Signal::TERM.as_raw()));
}

#[tokio::test]
async fn work_that_blocks_after_a_loss_ends_the_process_after_the_callback() {
    let (scene, mut a) = Child::lead(SHORT, async |election, judge| {
        election
            .on_last_resort(|| println!("last words"))
            .run(async |term| blocks_its_thread(&judge, &term))
            .await
    })
    .await;
    let _b = scene.candidate("b").stand_by().await;
    a.proxy.cut_off();
    a.aborted().await;
    assert_eq!((a.process.count("last words"), a.process.count("last_resort")), (1, 1));
    scene.judge.started(2).await;
    assert_eq!(scene.workers(), ["a", "b"]);
}

#[tokio::test]
async fn neither_a_stuck_callback_nor_a_stuck_log_delays_the_last_resort() {
    let (scene, mut a) = Child::lead(SHORT, async |election, judge| {
        let election = election.on_last_resort(|| std::thread::sleep(Duration::MAX));
        election
            .run(async |term| {
                // Every log line waits for this lock.
                let _stderr = std::io::stderr().lock();
                blocks_its_thread(&judge, &term);
            })
            .await
    })
    .await;
    let _b = scene.candidate("b").stand_by().await;
    a.proxy.go_down();
    a.aborted().await;
    scene.judge.started(2).await;
    assert_eq!(scene.workers(), ["a", "b"]);
}

#[tokio::test]
async fn a_stuck_log_delays_no_renewal_or_release() {
    let (scene, mut a) = Child::lead(SHORT, async |election, judge| {
        // Every log line waits for this lock.
        std::mem::forget(std::io::stderr().lock());
        plainly(election, judge).await
    })
    .await;
    let _b = scene.candidate("b").stand_by().await;
    throughout(SHORT.deadline + SHORT.retry, "it works", async || scene.judge.stops().is_empty()).await;
    assert!(a.process.terminate().await.success());
    assert_eq!((a.process.count("returned Ok"), a.process.stderr().as_str()), (1, ""));
    scene.judge.started(2).await;
}

#[tokio::test]
async fn a_term_that_is_never_dropped_ends_the_process_without_a_release() {
    let (_scene, mut a) = Child::lead(LONG, async |election, judge| {
        let leaks = async |term: Term| {
            std::mem::forget(term.clone());
            work(judge.clone(), term).await;
        };
        election.drain_timeout(seconds(1)).run(leaks).await
    })
    .await;
    a.process.signal(Signal::TERM);
    a.aborted().await;
}

#[tokio::test]
async fn a_hook_that_blocks_its_thread_keeps_the_lease_from_being_released() {
    let (_scene, mut a) = Child::lead(LONG, async |election, judge| {
        let blocks = async |_| {
            std::thread::sleep(Duration::MAX);
            Ok(())
        };
        plainly(
            election.drain_timeout(seconds(2)).hook(Hook::before_release("blocks", seconds(1), blocks)),
            judge,
        )
        .await
    })
    .await;
    a.process.signal(Signal::TERM);
    a.aborted().await;
}

#[tokio::test]
async fn a_hook_that_never_returns_is_gone_before_the_lease_of_a_leader_that_is_cut_off() {
    let (scene, a) = Child::lead(SHORT, async |election, judge| {
        let hook = crate::hooks::endless(&judge, seconds(19));
        plainly(election.hook(hook), judge).await
    })
    .await;
    let _b = scene.candidate("b").stand_by().await;
    a.proxy.cut_off();
    assert_eq!(scene.judge.started(3).await.name, "b");
    scene.judge.assert_no_overlap();
}

#[tokio::test]
async fn a_frozen_leader_knows_at_its_first_check_that_it_no_longer_leads() {
    let (scene, mut a) = Child::lead(SHORT, async |election, judge| {
        let leadership = election.leadership();
        let checks = async |term: Term| {
            drop(enter(&judge, &term));
            let before = std::time::Instant::now();
            while before.elapsed() < SHORT.deadline {
                std::thread::sleep(Duration::from_millis(1));
            }
            println!("valid {} leader {}", term.is_valid(), leadership.status().is_leader());
            tokio::task::yield_now().await;
            println!("went on");
        };
        election.run(checks).await
    })
    .await;
    a.process.signal(Signal::STOP);
    let _b = scene.candidate("b").lead().await;
    a.proxy.cut_off();
    a.process.signal(Signal::CONT);
    assert_eq!(a.process.line("valid ").await.text, "valid false leader false");
    throughout(seconds(3), "it lives, without the work", async || {
        a.process.is_running() && a.process.count("went on") == 0
    })
    .await;
}

#[tokio::test]
async fn after_a_freeze_past_the_lease_only_the_hooks_after_the_release_run() {
    let (scene, mut a) = Child::lead(SHORT, async |election, judge| {
        let says = |text: &'static str| {
            move |_| async move {
                println!("{text}");
                Ok(())
            }
        };
        let election = election
            .hook(Hook::before_release("checkpoint", seconds(1), says("leader work")))
            .hook(Hook::after_release("clear", seconds(1), says("cleared")));
        let work = async |term: Term| {
            drop(enter(&judge, &term));
            term.stopping().await;
        };
        election.run(work).await
    })
    .await;
    a.process.signal(Signal::STOP);
    let _b = scene.candidate("b").lead().await;
    a.process.signal(Signal::CONT);
    a.process.line("cleared").await;
    a.process.line("was skipped").await;
    assert_eq!(a.process.count("leader work"), 0);
}

#[tokio::test]
async fn prestop_runs_the_hooks_of_a_library_elector_and_passes_over_one_that_has_ended() {
    let (scene, a) = Child::lead(LONG, async |election, judge| {
        let config = kube::Config::from_kubeconfig(&Default::default()).await.unwrap();
        let ended = Election::new(config, "ended");
        let kept = ended.leadership();
        ended.run(async |_| {}).await?;
        kept.terminating().await;
        let hook = Hook::before_release("say", seconds(1), async |ending| {
            println!("hook told {} of {}", ending.reason(), ending.token());
            Ok(())
        });
        plainly(election.hook(hook), judge).await
    })
    .await;
    // With the namespace, since the electors of other tests share this machine.
    let hand_over =
        async |lease| prestop::hand_over(Some(&format!("{}/{lease}", scene.namespace.name()))).await.unwrap();
    assert!(hand_over("ended").await.is_empty());
    let reports = hand_over(LEASE).await;
    assert_eq!(reports.iter().map(|report| report.result).collect::<Vec<_>>(), [HandOver::Released]);
    assert_eq!((scene.holder().await, scene.judge.stops().len()), (None, 1));
    a.process.line("hook told prestop").await;
}

#[tokio::test]
async fn with_crash_takeover_the_restarted_process_leads_at_once() {
    let (scene, mut a) =
        Child::lead(LONG, async |election, judge| plainly(election.crash_takeover(true), judge).await).await;
    a.process.signal(Signal::KILL);
    let restarted = scene.candidate("a").with(|election| election.crash_takeover(true)).lead().await;
    restarted.log.line("crash_takeover").await;
    assert!(restarted.leadership.stats().problems().any(|counted| counted == (Reason::CrashTakeover, 1)));
    assert_eq!(scene.workers(), ["a", "a"]);
}

#[tokio::test]
async fn crash_takeover_waits_for_a_holder_whose_elector_has_ended_while_its_work_drains() {
    let (scene, mut a) = Child::lead(SHORT, async |election, judge| {
        // This is work that the election does not know of, so only the process's death ends it.
        let ended = election.crash_takeover(true).run(async |term: Term| {
            std::mem::forget(enter(&judge, &term));
            term.stopping().await;
        });
        println!("the elector has ended: {:?}", ended.await);
        pending().await
    })
    .await;
    a.proxy.inject(Requests::releases(), kube_handover_lab::Fault::Refuse(500));
    a.process.signal(Signal::TERM);
    a.process.line("the elector has ended: Err").await;

    let began = std::time::SystemTime::now();
    let b = scene.candidate("b").with(|election| election.crash_takeover(true)).run(work);
    assert!(scene.judge.started(2).await.at >= began + SHORT.lease);
    assert!(b.proxy.log(Requests::releases()).is_empty());
}
