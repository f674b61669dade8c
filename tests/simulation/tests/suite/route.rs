//! The routers of a Service that follows the leader, with their calls served late, in any order, or never.

use std::{net::IpAddr, time::Duration};

use kube_handover_proto::{Failure, Identity, Instant, Reason, Version, route::*};
use kube_handover_simulation::scenario::{ms, secs};
use proptest::prelude::*;
use serde_json::{Value, json};

const CANDIDATES: usize = 3;

#[derive(Clone, Copy, Debug)]
enum Event {
    /// Takes a candidate's call through so many of its steps: made, served, answered.
    Advance(usize, usize),
    /// Its call goes unanswered, and may be served at any time.
    TimeOut(usize),
    LandLate(usize),
    /// It catches up with the Lease.
    Hear(usize),
    Acquire(usize),
    BecomeHealthy,
    BecomeUnready,
    Release,
    DeleteSlice,
    Pass(Duration),
}

enum Progress {
    Idle,
    Made(Call),
    Served(Call, Answer),
}

struct Candidate {
    router: Router,
    holder: Option<usize>,
    progress: Progress,
}

struct World {
    now: Instant,
    version: u64,
    term: Option<(usize, Lead)>,
    slice: Option<Value>,
    candidates: Vec<Candidate>,
    late: Vec<Call>,
    /// The greatest token that has ever had the route.
    routed: u64,
    writes: usize,
    calls: usize,
    /// What every call gets in place of its answer.
    trouble: fn(&Call) -> Option<Answer>,
    /// What a leader has sent while it was unready, with its token.
    while_unready: Vec<(Version, Call)>,
}

fn identity(candidate: usize) -> Identity {
    format!("pod-{candidate}").as_str().into()
}

fn address(candidate: usize) -> IpAddr {
    [10, 0, 0, candidate as u8 + 1].into()
}

fn merge(target: &mut Value, patch: &Value) {
    match patch.as_object() {
        Some(fields) => fields.iter().for_each(|(key, value)| merge(&mut target[key], value)),
        None => *target = patch.clone(),
    }
}

impl World {
    fn new() -> Self {
        let candidate = |index| {
            let (service, identity, addresses) = ("web".into(), identity(index), vec![address(index)]);
            let settings =
                RouterSettings { service, identity, addresses, has_pod: false, retry_period: secs(2) };
            Candidate { router: Router::new(settings), holder: None, progress: Progress::Idle }
        };
        let candidates = (0..CANDIDATES).map(candidate).collect();
        let now = Instant::default();
        Self {
            now,
            version: 1,
            term: None,
            slice: None,
            candidates,
            late: Vec::new(),
            routed: 0,
            writes: 0,
            calls: 0,
            trouble: |_| None,
            while_unready: Vec::new(),
        }
    }

    fn outlook(&self, index: usize) -> Outlook {
        let term = self.term.filter(|(leader, _)| *leader == index).map(|(_, term)| term);
        let holder = if term.is_some() { Some(index) } else { self.candidates[index].holder };
        Outlook { holder: holder.map(identity), expired: None, term }
    }

    /// The token and the address that traffic goes to.
    fn route(&self) -> Option<(u64, IpAddr)> {
        let slice = self.slice.as_ref()?;
        let token = slice["metadata"]["annotations"]["kube-handover/token"].as_str()?.parse().ok()?;
        Some((token, slice["endpoints"][0]["addresses"][0].as_str()?.parse().ok()?))
    }

    fn reaches_the_leader(&self) -> bool {
        self.term.is_some_and(|(leader, term)| self.route() == Some((term.token.0, address(leader))))
    }

    fn is_in_order(&self) -> bool {
        let serves = self.term.is_some_and(|(_, term)| term.stage == Serviceability::Serving);
        if serves { self.reaches_the_leader() } else { self.route().is_none() }
    }

    /// The API server, which also judges every write.
    fn serve(&mut self, call: &Call) -> Answer {
        self.calls += 1;
        if let Some(answer) = (self.trouble)(call) {
            return answer;
        }
        let mut slice = match (call, self.slice.clone()) {
            (Call::Get(Object::Service), _) => {
                let ports = json!([{ "port": 80, "targetPort": 8000, "protocol": "TCP" }]);
                let metadata = json!({ "name": "web", "uid": "1" });
                return Answer::Found(
                    json!({ "metadata": metadata, "spec": { "ipFamilies": ["IPv4"], "ports": ports } }),
                );
            }
            (Call::Get(Object::Lease), _) => {
                let metadata = json!({ "uid": "2", "resourceVersion": self.version.to_string() });
                let holder =
                    self.term.map(|(leader, _)| identity(leader).as_str().to_owned()).unwrap_or_default();
                return Answer::Found(json!({ "metadata": metadata, "spec": { "holderIdentity": holder } }));
            }
            (Call::Get(Object::Rivals), slice) => {
                return Answer::Found(json!({ "items": Vec::from_iter(slice) }));
            }
            (Call::Get(_), slice) => return slice.map_or(Answer::NotFound, Answer::Found),
            (Call::Create(_, body), None) => body.clone(),
            (Call::Patch(..), None) => return Answer::NotFound,
            (Call::Create(_, body) | Call::Patch(_, body), Some(mut slice)) => {
                let condition = &body["metadata"]["resourceVersion"];
                if !condition.is_null() && *condition != slice["metadata"]["resourceVersion"] {
                    return Answer::Conflict;
                }
                merge(&mut slice, body);
                slice
            }
        };
        (self.version, self.writes) = (self.version + 1, self.writes + 1);
        slice["metadata"]["resourceVersion"] = json!(self.version.to_string());
        let reached = self.reaches_the_leader();
        self.slice = Some(slice.clone());
        let is_own_wish =
            self.term.is_some_and(|(_, term)| self.while_unready.contains(&(term.token, call.clone())));
        assert!(
            !reached || self.reaches_the_leader() || is_own_wish,
            "{call:?} takes the route from the leader"
        );
        if let Some((token, _)) = self.route() {
            assert!(token >= self.routed, "{call:?} takes the route back from {}", self.routed);
            let early = self
                .term
                .is_some_and(|(_, term)| term.token.0 == token && term.stage == Serviceability::Starting);
            assert!(!early, "{call:?} routes to a term that is starting");
            self.routed = token;
        }
        Answer::Found(slice)
    }

    /// Returns whether there was anything to do.
    fn advance(&mut self, index: usize) -> bool {
        let (now, outlook) = (self.now, self.outlook(index));
        let candidate = &mut self.candidates[index];
        self.candidates[index].progress = match std::mem::replace(&mut candidate.progress, Progress::Idle) {
            Progress::Idle => match candidate.router.next(now, &outlook) {
                Next::Send(call) => {
                    if let Some(term) = outlook.term.filter(|term| term.stage == Serviceability::Unready) {
                        let routes = matches!(&call, Call::Patch(_, body) if !body["endpoints"][0].is_null());
                        assert!(!routes, "{call:?} routes to a term that is unready");
                        self.while_unready.push((term.token, call.clone()));
                    }
                    Progress::Made(call)
                }
                Next::Wait(until) => {
                    assert!(until > now, "it spins");
                    return false;
                }
            },
            Progress::Made(call) => {
                let answer = self.serve(&call);
                Progress::Served(call, answer)
            }
            Progress::Served(call, answer) => {
                candidate.router.on_answer(now, &outlook, call, answer);
                Progress::Idle
            }
        };
        true
    }

    fn happen(&mut self, event: Event) {
        match event {
            Event::Advance(index, steps) => (0..steps).for_each(|_| _ = self.advance(index)),
            Event::TimeOut(index) => {
                let progress = &mut self.candidates[index].progress;
                if let Progress::Made(call) = progress {
                    self.late.push(call.clone());
                    *progress =
                        Progress::Served(call.clone(), Answer::Failed(Failure::new(Reason::ApiError, "")));
                }
            }
            Event::LandLate(_) if self.late.is_empty() => {}
            Event::LandLate(which) => {
                let call = self.late.remove(which % self.late.len());
                self.serve(&call);
            }
            Event::Hear(index) => self.candidates[index].holder = self.term.map(|(leader, _)| leader),
            Event::Acquire(index) => {
                self.version += 1;
                let term =
                    Lead { token: Version(self.version), stage: Serviceability::Starting, renewed: self.now };
                self.term = Some((index, term));
            }
            Event::BecomeHealthy => {
                self.term.iter_mut().for_each(|(_, term)| term.stage = Serviceability::Serving)
            }
            Event::BecomeUnready => {
                self.term.iter_mut().for_each(|(_, term)| term.stage = Serviceability::Unready)
            }
            Event::Release => self.term = None,
            Event::DeleteSlice => self.slice = None,
            Event::Pass(time) => self.now = self.now + time,
        }
    }

    /// Everybody sees the Lease as it is, and every call is answered at once.
    fn calm(&mut self, time: Duration) {
        let until = self.now + time;
        while self.now < until {
            for index in 0..CANDIDATES {
                self.happen(Event::Hear(index));
                assert!((0..100).any(|_| !self.advance(index)), "its calls have no end");
            }
            self.now = self.now + ms(100);
        }
    }

    fn lead(&mut self, index: usize) {
        self.happen(Event::Acquire(index));
        self.happen(Event::BecomeHealthy);
    }

    fn led_by_the_first() -> Self {
        let mut world = Self::new();
        world.lead(0);
        world.calm(secs(5));
        assert!(world.reaches_the_leader());
        world
    }
}

fn histories() -> impl Strategy<Value = Vec<Event>> {
    let event = prop_oneof![
        12 => (0..CANDIDATES, 1..8usize).prop_map(|(index, steps)| Event::Advance(index, steps)),
        3 => (0..CANDIDATES).prop_map(Event::TimeOut),
        1 => (0..8usize).prop_map(Event::LandLate),
        1 => (0..CANDIDATES).prop_map(Event::Hear),
        1 => (0..CANDIDATES).prop_map(Event::Acquire),
        3 => Just(Event::BecomeHealthy),
        1 => Just(Event::BecomeUnready),
        1 => prop_oneof![Just(Event::Release), Just(Event::DeleteSlice), Just(Event::DeleteSlice)],
        2 => (0..4000u64).prop_map(|millis| Event::Pass(ms(millis))),
    ];
    proptest::collection::vec(event, 0..300)
}

proptest! {
    #![proptest_config(crate::promises::cases(512))]

    #[test]
    fn the_route_never_goes_back_and_ends_with_the_leader_or_nobody(history in histories(), is_ready: bool) {
        let mut world = World::new();
        history.into_iter().for_each(|event| world.happen(event));
        world.happen(if is_ready { Event::BecomeHealthy } else { Event::BecomeUnready });
        world.calm(secs(10));
        prop_assert!(world.is_in_order());
        // As when the garbage collector has been.
        world.happen(Event::DeleteSlice);
        while !world.late.is_empty() {
            world.happen(Event::LandLate(0));
        }
        world.calm(secs(3));
        prop_assert!(world.is_in_order());
    }
}

#[test]
fn a_handover_is_one_call_even_after_a_start_that_takes_a_moment() {
    let mut world = World::led_by_the_first();
    for successor in [1, 2, 0, 0] {
        let before = world.writes;
        world.happen(Event::Release);
        world.happen(Event::Acquire(successor));
        world.calm(GRACE - ms(200));
        world.happen(Event::BecomeHealthy);
        world.happen(Event::Advance(successor, 2));
        assert!(world.reaches_the_leader());
        world.calm(secs(60));
        assert_eq!(world.writes, before + 1);
    }
}

#[test]
fn it_is_emptied_after_the_grace_if_nobody_leads_or_the_leader_is_still_starting() {
    for event in [Event::Release, Event::Acquire(1), Event::Acquire(0)] {
        let mut world = World::led_by_the_first();
        world.happen(event);
        world.calm(GRACE);
        assert!(world.route().is_some(), "{event:?}");
        world.calm(ms(100));
        assert_eq!(world.route(), None, "{event:?}");
    }
}

#[test]
fn a_leader_gives_its_route_up_and_takes_it_back_by_one_call_each() {
    let mut world = World::led_by_the_first();
    for (event, is_reached) in [(Event::BecomeUnready, false), (Event::BecomeHealthy, true)] {
        let before = world.writes;
        world.happen(event);
        world.happen(Event::Advance(0, 2));
        assert_eq!(world.reaches_the_leader(), is_reached);
        world.calm(secs(60));
        assert_eq!(world.writes, before + 1);
    }
}

#[test]
fn a_holder_that_has_expired_loses_the_route_unless_it_has_renewed_after_all() {
    for (renewals, kept) in [(0, false), (1, true)] {
        let mut world = World::led_by_the_first();
        let outlook = Outlook { expired: Some(Version(world.version - renewals)), ..world.outlook(1) };
        // Its term is over, and the Lease still names it.
        world.term.iter_mut().for_each(|(_, term)| term.token = Version(0));
        for _ in 0..100 {
            world.now = world.now + ms(100);
            if let Next::Send(call) = world.candidates[1].router.next(world.now, &outlook) {
                let answer = world.serve(&call);
                world.candidates[1].router.on_answer(world.now, &outlook, call, answer);
            }
        }
        assert_eq!(world.route().is_some(), kept);
    }
}

#[test]
fn a_greater_token_stands_until_the_leader_has_renewed_since_seeing_it() {
    let mut world = World::led_by_the_first();
    let metadata = json!({ "resourceVersion": "900", "annotations": { "kube-handover/token": "899" } });
    merge(world.slice.as_mut().unwrap(), &json!({ "metadata": metadata }));
    world.calm(secs(10));
    assert!(!world.reaches_the_leader());
    world.term.iter_mut().for_each(|(_, term)| term.renewed = world.now);
    world.calm(ms(100));
    assert!(world.reaches_the_leader());
}

#[test]
fn standbys_back_off_whatever_keeps_the_service_from_the_leader_and_a_new_leader_looks_at_once() {
    fn forbidden() -> Answer {
        Answer::Failed(Failure::new(Reason::Forbidden, ""))
    }
    let troubles: [fn(&Call) -> Option<Answer>; 4] = [
        |call| (*call == Call::Get(Object::Service)).then_some(Answer::NotFound),
        |call| {
            (*call == Call::Get(Object::Service))
                .then(|| Answer::Found(json!({ "spec": { "selector": { "a": "b" } } })))
        },
        |call| (!matches!(call, Call::Get(_))).then(forbidden),
        |_| Some(forbidden()),
    ];
    for (trouble, is_led) in troubles.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let mut world = World { trouble, ..World::new() };
        if is_led {
            world.lead(0);
        }
        world.calm(secs(60));
        world.calls = 0;
        for _ in 0..600 {
            world.now = world.now + ms(100);
            world.happen(Event::Advance(1, 9));
        }
        assert!(world.calls <= 4, "{} calls in a minute", world.calls);

        world.trouble = |_| None;
        world.lead(1);
        world.happen(Event::Advance(1, 30));
        assert!(world.reaches_the_leader());
        assert!(world.candidates[1].router.reached(&world.outlook(1)).is_some());
    }
}

#[test]
fn a_write_that_lands_after_it_was_given_up_is_reported_once() {
    let mut world = World::led_by_the_first();
    world.lead(1);
    for event in [Event::Advance(1, 1), Event::TimeOut(1), Event::Advance(1, 1), Event::LandLate(0)] {
        world.happen(event);
        assert_eq!(world.candidates[1].router.reached(&world.outlook(1)), None);
    }
    world.calm(secs(60));
    let news = world.candidates[1].router.take_news();
    assert_eq!(news.iter().filter(|it| **it == News::Routed(Family::V4, address(1))).count(), 1);
    assert!(world.candidates[1].router.reached(&world.outlook(1)).is_some());
}
