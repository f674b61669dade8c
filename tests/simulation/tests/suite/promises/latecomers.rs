//! An endless stream of jobs asks to enter a term that drains. The machine's part comes from a played history.

use kube_handover_proto::{
    Instant,
    admission::{Admission, Entrant},
};

use super::*;

const BETWEEN_JOBS: Duration = ms(7);
const QUICK: Duration = ms(500);
/// For a watch to bring word of an edit.
const TO_HEAR: Duration = ms(20);

#[derive(Clone, Copy, PartialEq)]
enum Event {
    FinishBy(Option<Duration>),
    Stop(Reason),
    Force,
    /// The work from before the stop has ended.
    Drained,
    Asks(Duration),
}

/// What befalls the first process.
#[derive(Default)]
struct Timeline(Vec<(Duration, Event)>);

impl Observer for Timeline {
    fn observe(&mut self, now: Duration, fact: Fact) {
        let event = match fact {
            Fact::FinishBy(0, at) => Event::FinishBy(at),
            Fact::Did(0, Action::Stop(reason)) => Event::Stop(*reason),
            Fact::Did(0, Action::Force(_)) => Event::Force,
            _ => return,
        };
        self.0.push((now, event));
    }
}

struct Job {
    asked: Duration,
    takes: Duration,
    admitted: bool,
}

/// The leader is stopped `at` that time, with work that takes `drain` more, and then jobs ask for 25 s.
#[derive(Clone, Debug)]
struct Case {
    scenario: Scenario,
    at: Duration,
    drain: Duration,
    durations: Vec<Duration>,
}

impl Case {
    /// Gives the jobs, and when the machine would force what is still there. `unheard` is a failure that it is not told of.
    fn play(&self, unheard: Option<Duration>) -> (Vec<Job>, Duration) {
        let mut timeline = Timeline::default();
        assert_eq!(play_for(&self.scenario, &mut timeline).violation, None);
        let Timeline(mut events) = timeline;
        let forced = events.iter().find(|(_, event)| *event == Event::Force).unwrap().0;
        events.push((self.at + self.drain, Event::Drained));
        events.extend(unheard.map(|at| (at, Event::Stop(Reason::WorkFailed))));
        let asks =
            (1..).map(|count| self.at + BETWEEN_JOBS * count).take_while(|at| *at < self.at + secs(25));
        events.extend(asks.zip(self.durations.iter().cycle().map(|takes| Event::Asks(*takes))));
        events.sort_by_key(|(at, _)| *at);

        let (mut admission, mut jobs, mut running) = (Admission::default(), Vec::new(), Vec::new());
        admission.enter(Entrant::Work);
        for (now, event) in events {
            running
                .extract_if(.., |(ends, _)| *ends <= now)
                .for_each(|(_, entrant)| admission.leave(entrant));
            match event {
                Event::FinishBy(at) => admission.finish_by = at.map(Instant),
                Event::Stop(reason) => admission.stop(reason),
                Event::Force => {}
                Event::Drained => admission.leave(Entrant::Work),
                Event::Asks(takes) => {
                    let working = now < self.at + self.drain || !running.is_empty();
                    assert_eq!(
                        admission.is_empty(),
                        !working,
                        "the release waits for every job, and no longer"
                    );
                    assert_eq!(admission.for_write().is_some(), working, "every job can write");
                    assert_eq!(
                        admission.for_job(Instant(now), None),
                        None,
                        "only a job that asks for it is late"
                    );
                    let entrant = admission.for_job(Instant(now), Some(takes));
                    entrant.into_iter().for_each(|entrant| admission.enter(entrant));
                    running.extend(entrant.map(|entrant| (now + takes, entrant)));
                    jobs.push(Job { asked: now, takes, admitted: entrant.is_some() });
                }
            }
        }
        (jobs, forced)
    }

    fn last_admitted(&self, unheard: Option<Duration>) -> Option<Duration> {
        self.play(unheard).0.iter().rfind(|job| job.admitted).map(|job| job.asked)
    }
}

/// The machine's work is stuck, so that the history goes on to the forced stop whatever the jobs do.
fn stopped_by(stop: impl Strategy<Value = Act>) -> impl Strategy<Value = Case> {
    let durations = proptest::collection::vec(prop_oneof![millis(1..501), millis(501..9000)], 0..20);
    let drain = prop_oneof![millis(3000..19_000), Just(secs(30))];
    (seeded(1), settled(), stop, drain, millis(0..5000), durations).prop_map(
        |(scenario, at, stop, drain, hooks, mut durations)| {
            durations.push(ms(20));
            let scenario =
                scenario.with(A, |node| (node.work, node.timings.hook_budgets) = (Work::STUCK, hooks));
            Case { scenario: scenario.at(at, stop), at, drain, durations }
        },
    )
}

fn graceful() -> impl Strategy<Value = Act> {
    let incidents = [Incident::Sigterm, Incident::End(Reason::PreStop), Incident::End(Reason::StepDown)];
    proptest::sample::select(incidents.map(|incident| Act::To(A, incident)).to_vec())
}

fn trouble() -> impl Strategy<Value = Act> {
    let incidents = [Reason::WorkStalled, Reason::WorkFailed].map(Incident::End);
    let incidents =
        incidents.into_iter().chain([Incident::SecondSignal]).map(|incident| Act::To(A, incident));
    let edits = [Edit::Delete, Edit::ClearHolder, Edit::Recreate, Edit::Usurp, Edit::ForceRelease];
    proptest::sample::select(Vec::from_iter(incidents.chain(edits.map(Act::Outsider))))
}

proptest! {
    #![proptest_config(cases(64))]

    #[test]
    fn quick_jobs_go_on_through_a_drain_and_neither_prolong_it_nor_are_cancelled(case in stopped_by(graceful())) {
        let (jobs, forced) = case.play(None);
        for Job { asked, takes, admitted } in jobs {
            let welcome = takes <= QUICK && asked < case.at + case.drain;
            prop_assert!(!admitted || (welcome && asked + takes * 2 < forced), "{asked:?} {takes:?}");
            prop_assert!(admitted || !welcome || asked + ms(1100) > forced, "{asked:?} {takes:?}");
        }
    }

    #[test]
    fn a_term_that_ends_in_trouble_starts_nothing(case in stopped_by(trouble())) {
        // Until the machine hears of an edit, jobs enter as ever.
        let case = Case { at: case.at + TO_HEAR, ..case };
        prop_assert_eq!(case.last_admitted(None), None);
    }

    #[test]
    fn trouble_during_a_drain_ends_the_admission(case in stopped_by(graceful()), act in trouble(), after in millis(500..2500)) {
        let at = case.at + after;
        let heard = Case { scenario: case.scenario.clone().at(at, act), ..case.clone() };
        for last in [heard.last_admitted(None), case.last_admitted(Some(at))] {
            prop_assert!(last.is_some_and(|last| last < at + TO_HEAR), "{last:?}");
        }
    }
}
