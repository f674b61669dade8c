//! What a new leader can tell about the term before its own.

use kube_handover_proto::{
    Annotation, Chronicle, Gap, Handover, Input, Instant, Record, Reply, WallTime, WatchEvent,
};
use kube_handover_simulation::fact::Pid;

use super::*;

/// The second process's account of how each of its terms began.
#[derive(Default)]
struct Account {
    chronicle: Chronicle,
    handovers: Vec<Option<Handover>>,
}

const SECOND: Pid = 1;

impl Observer for Account {
    fn observe(&mut self, now: Duration, fact: Fact) {
        match fact {
            Fact::Told { pid: SECOND, input, .. } => match input {
                Input::Reply(_, Reply::Found(record)) | Input::Watch(_, WatchEvent::Changed(record)) => {
                    self.chronicle.observe(Instant(now), Some(record));
                }
                Input::Watch(_, WatchEvent::Deleted(_)) => _ = self.chronicle.observe(Instant(now), None),
                _ => {}
            },
            Fact::Did(SECOND, Action::Begin { .. }) => {
                self.handovers.push(self.chronicle.handover().cloned())
            }
            _ => {}
        }
    }
}

#[track_caller]
fn account(scenario: &Scenario) -> Handover {
    let mut account = Account::default();
    assert_eq!(play_for(scenario, &mut account).violation, None);
    account.handovers.remove(0).expect("a term before this one")
}

/// `a` has last renewed at 8 s.
const AT: Duration = secs(9);

#[test]
fn a_release_tells_who_why_and_the_drain() {
    for (scenario, cause, orderly) in [
        (ours(2).incident(AT, A, Incident::Sigterm), "shutdown", true),
        (ours(2).edit(AT, Edit::StepDown), "step_down", true),
        (ours(2).incident(AT, A, Incident::End(Reason::WorkFailed)), "work_failed", false),
        (ours(2).edit(AT, Edit::Delete), "lease_deleted", false),
    ] {
        let told = account(&scenario.with(A, |node| node.work = Work::draining(ms(700))));
        assert_eq!((told.cause.as_str(), told.cause.is_orderly()), (cause, orderly));
        assert_eq!((told.from, told.drain), (Some("a1".into()), Some(ms(700))));
        assert!(matches!(told.gap, Gap::Measured(gap) if gap < ms(10)), "{:?}", told.gap);
    }
}

#[test]
fn without_a_release_the_gap_runs_from_the_last_renewal() {
    let dead = || ours(2).incident(AT, A, Incident::Crash);
    let then = |edit| dead().edit(secs(12), edit);
    for (scenario, cause, seconds) in [
        (dead(), "expired", 15),
        (then(Edit::ForceRelease), "forced_release", 4),
        (then(Edit::ClearHolder), "lease_cleared", 19),
        (then(Edit::Wipe), "lease_cleared", 19),
        (then(Edit::Delete), "lease_deleted", 19),
    ] {
        let told = account(&scenario);
        assert_eq!((told.cause.as_str(), told.cause.is_orderly()), (cause, false));
        assert_eq!((told.from, told.drain), (Some("a1".into()), None));
        assert!(
            matches!(told.gap, Gap::Measured(gap) if gap.abs_diff(secs(seconds)) < ms(200)),
            "{:?}",
            told.gap
        );
    }
}

#[test]
fn a_restarted_container_tells_of_the_crash() {
    let scenario = ours(1).with(A, |node| (node.pod, node.restart) = (Some(Pod::default()), Some(secs(1))));
    let told = account(&scenario.incident(AT, A, Incident::Crash));
    assert_eq!((told.from, told.cause.as_str()), (Some("a1".into()), "crash_takeover"));
    assert!(told.since_proof.is_some_and(|since| since < ms(300)), "{:?}", told.since_proof);
    assert!(matches!(told.gap, Gap::Estimated(gap) if (secs(2)..secs(3)).contains(&gap)), "{:?}", told.gap);
}

#[test]
fn a_candidate_that_starts_after_the_release_estimates_the_gap() {
    let told = account(
        &ours(2).incident(AT, A, Incident::Sigterm).with(B, |node| node.starts = Some(AT + secs(30))),
    );
    assert_eq!((told.from, told.cause.as_str()), (Some("a1".into()), "shutdown"));
    assert!(matches!(told.gap, Gap::Estimated(gap) if gap.abs_diff(secs(30)) < ms(100)), "{:?}", told.gap);
}

#[test]
fn a_later_releases_reason_is_passed_on_but_no_other_text() {
    for (reason, cause) in [("moon_rose", "moon_rose"), ("x, gap 0s", "released"), ("", "released")] {
        let mut chronicle = Chronicle::default();
        let mark = include_str!("../../../samples/v1/term-ending.json").replace("shutdown", reason);
        let mut record = Record { mark: Some(Annotation::parse(mark)), ..Record::default() };
        record.spec.renewed = Some(WallTime(0).into());
        chronicle.observe(Instant::default(), Some(&record));
        record.spec.holder = Some("b".into());
        chronicle.observe(Instant::default(), Some(&record));
        assert_eq!(chronicle.handover().unwrap().cause.as_str(), cause);
    }
}

#[test]
fn client_gos_release_names_no_cause() {
    let told =
        account(&ours(2).with(A, |node| node.kind = Kind::ClientGo).incident(AT, A, Incident::Sigterm));
    assert_eq!((told.from, told.cause.as_str(), told.drain), (Some("a1".into()), "released", None));
}
