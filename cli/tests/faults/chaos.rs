//! Random faults on real processes: what the simulation does to the machine, done to the driver and `run`.
//!
//! `CHAOS_SEED` picks the faults and `CHAOS_SECONDS` their period. Timing is real, so a seed is no exact replay.

use std::time::{Duration, Instant};

use fastrand::Rng;
use kube_handover_lab::{
    Fault, Requests, Signal, Work, eventually, seconds,
    stage::{Candidate, SHORT, Stage},
};

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name)
        .map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

fn any_time(random: &mut Rng, longest: Duration) -> Duration {
    longest.mul_f64(random.f64())
}

fn any_fault(random: &mut Rng) -> Fault {
    let delay = any_time(random, SHORT.lease);
    let faults = [
        Fault::Reset,
        Fault::Hang,
        Fault::Refuse(500),
        Fault::Refuse(401),
        Fault::TooManyRequests(2),
        Fault::Straggle(delay),
        Fault::DelayReply(delay),
        Fault::LoseReply,
        Fault::ResetReply,
    ];
    faults[random.usize(..faults.len())]
}

fn start(stage: &Stage, random: &mut Rng, name: &str) -> Candidate {
    let work = [Work::Prompt, Work::Drains(any_time(random, seconds(1))), Work::Stubborn][random.usize(..3)];
    stage.candidate(name).work(work).flag("--drain-timeout=2s").flag("--crash-takeover").start()
}

#[tokio::test]
async fn there_are_never_two_workers_and_one_works_once_the_faults_end() {
    let mut random = Rng::with_seed(setting("CHAOS_SEED", 1));
    let stage = Stage::new(SHORT).await;
    let names = ["a", "b", "c"];
    let mut candidates = names.map(|name| start(&stage, &mut random, name));
    // They are kept for their logs, and for their requests that are still on the way.
    let mut retired = Vec::new();
    stage.judge.started(1).await;

    let until = Instant::now() + seconds(setting("CHAOS_SECONDS", 25));
    while Instant::now() < until {
        let last_worker =
            stage.judge.starts().pop().and_then(|start| names.iter().position(|&name| name == start.name));
        let index = last_worker.filter(|_| random.bool()).unwrap_or(random.usize(..names.len()));
        let candidate = &mut candidates[index];
        assert!(candidate.process.is_running(), "{} ended unasked", names[index]);
        match random.u8(..10) {
            0..3 => drop(
                candidate.proxy.inject(Requests::writes().times(random.usize(1..5)), any_fault(&mut random)),
            ),
            3 => drop(
                candidate.proxy.inject(Requests::reads().times(random.usize(1..5)), any_fault(&mut random)),
            ),
            4 => candidate.proxy.silence_watches(),
            5 => candidate.proxy.delay_events(any_time(&mut random, seconds(2))),
            6 => candidate.proxy.close_connections(),
            _ => {
                candidate.process.signal(if random.u8(..4) == 0 { Signal::KILL } else { Signal::TERM });
                retired.push(std::mem::replace(candidate, start(&stage, &mut random, names[index])));
            }
        }
        tokio::time::sleep(any_time(&mut random, seconds(1) / 2)).await;
        stage.judge.assert_safe();
    }

    candidates.iter().for_each(|candidate| candidate.proxy.heal());
    for candidate in &mut retired {
        candidate.process.exited().await;
        assert_eq!(candidate.times_logged("panicked"), 0);
    }
    eventually("one works", async || stage.judge.is_working().then_some(())).await;
    println!("{} terms and {} restarts", stage.workers().len(), retired.len());
}
