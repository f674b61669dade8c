//! A scenario from a seed. Each seed first draws which kinds of fault it has, and how often.

use std::time::Duration;

use fastrand::Rng;

use kube_handover_proto::{Reason, TIME_TO_RELEASE, Timings};

use crate::scenario::*;

pub fn scenario(seed: u64) -> Scenario {
    let mut dice = Dice(Rng::with_seed(seed).fork());
    let timings = dice.timings();
    let mixed = dice.one_in(6);
    let neighbours = dice.one_in(4);
    let opted_in = dice.one_in(3);
    let mut nodes: Vec<Node> = (0..dice.pick(&[1, 2, 2, 2, 3, 3, 3, 4]))
        .map(|id| {
            let timings = if mixed { dice.timings() } else { timings };
            let kind = if id > 0 && neighbours && dice.one_in(2) { Kind::ClientGo } else { Kind::Ours };
            dice.node(id, kind, timings, opted_in)
        })
        .collect();
    let drift = greatest_drift_permille(&nodes);
    for node in &mut nodes {
        let some = dice.0.u64(..=drift);
        node.fast_permille = dice.pick(&[0, some, drift]);
    }
    let found = dice.found();
    let mut script = dice.script(nodes.len(), timings.lease_duration);
    // That makes client-go's renewals invisible to everybody: a limit with an example of its own.
    script.retain(|(_, act)| !matches!(act, Act::To(id, Incident::WallStandsStill) if nodes[*id].kind == Kind::ClientGo));
    let latency = dice.span(ms(1), ms(60));
    for node in nodes.iter_mut().filter(|node| node.kind == Kind::Ours) {
        node.work.starts_in = dice.one_in(3).then(|| dice.span(ms(1), secs(20)));
    }
    let mut scenario = Scenario { seed, latency, found, nodes, script };
    if opted_in && dice.one_in(3) {
        dice.add_witnesses(&mut scenario, timings.lease_duration);
    }
    for node in scenario.nodes.iter_mut().filter(|node| node.kind == Kind::Ours) {
        node.probed = dice.one_in(2);
    }
    if dice.one_in(4) {
        dice.add_revisions(&mut scenario);
    }
    scenario
}

/// The most by which clocks may differ: a lease on the fastest must outlast a forced stop on the slowest.
pub fn greatest_drift_permille(nodes: &[Node]) -> u64 {
    let neighbours = nodes.iter().any(|node| node.kind == Kind::ClientGo);
    let margin = if neighbours { secs(1) } else { Duration::ZERO };
    let drift = |Node { timings, .. }: &Node| {
        (timings.lease_duration.as_millis() * 1000 / (timings.forced_stop() + margin).as_millis()) as u64
            - 1000
    };
    nodes.iter().map(drift).min().unwrap_or(0).saturating_sub(1)
}

pub(crate) struct Dice(pub Rng);

impl Dice {
    pub fn one_in(&mut self, cases: u32) -> bool {
        self.0.u32(..cases) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())]
    }

    /// As likely in one octave as in the next, so that races and long waits both come up.
    pub fn span(&mut self, shortest: Duration, longest: Duration) -> Duration {
        let (shortest, longest) = (shortest.as_millis() as u64, longest.as_millis() as u64);
        let top = (longest >> self.0.u32(..=(longest / shortest).ilog2())).max(shortest);
        ms(self.0.u64((top / 2).max(shortest)..=top))
    }

    /// Either anything up to two leases, or close to one.
    pub fn lasting(&mut self, lease: Duration) -> Duration {
        if self.one_in(2) { self.span(ms(100), lease * 2) } else { lease * self.0.u32(50..130) / 100 }
    }

    pub fn timings(&mut self) -> Timings {
        let default = (15_000, 10_000, 2000);
        let (lease, deadline, retry) = self.pick(&[
            default,
            default,
            default,
            (6000, 4000, 1500),
            (4000, 3000, 1000),
            (3500, 2000, 700),
        ]);
        let drain_timeout = self.pick(&[secs(2), secs(8), secs(20)]);
        Timings {
            lease_duration: ms(lease),
            renew_deadline: ms(deadline),
            retry_period: ms(retry),
            drain_timeout,
            hook_budgets: self.pick(&[Duration::ZERO, drain_timeout / 4]),
            release_timeout: self.pick(&[TIME_TO_RELEASE, TIME_TO_RELEASE, secs(1), secs(12)]),
        }
    }

    pub fn node(&mut self, id: u8, kind: Kind, timings: Timings, opted_in: bool) -> Node {
        let ours = kind == Kind::Ours;
        let drain = self.span(ms(1), if ours { secs(30) } else { secs(4) });
        let work = Work {
            starts_in: None,
            drain: (!ours || !self.one_in(4)).then_some(drain),
            ended_by: if ours {
                self.pick(&[EndedBy::Loss, EndedBy::Force, EndedBy::Abort])
            } else {
                EndedBy::Abort
            },
            hooked: self.one_in(5),
            settles: if self.one_in(3) { self.span(ms(1), secs(3)) } else { Duration::ZERO },
        };
        let pod = Pod { host: self.pick(&[0, id]), boot: self.pick(&[0, 0, id]), netns: self.pick(&[0, id]) };
        Node {
            kind,
            starts: Some(self.span(ms(1), timings.lease_duration)),
            restart: (id == 0 || !self.one_in(5)).then_some(self.span(ms(10), secs(10))),
            timings,
            work,
            fast_permille: 0,
            uptime: self.span(ms(1), secs(1_000_000)),
            may_watch: !self.one_in(8),
            probed: false,
            revision: None,
            once: false,
            pod: (ours && opted_in && !self.one_in(5)).then_some(pod),
            container: Container::NotShown,
            witness_of: None,
            release: if ours {
                Release::Careful
            } else {
                self.pick(&[Release::Careful, Release::FromMemory, Release::FromMemory, Release::BeforeWork])
            },
        }
    }

    /// Gives the pods containers and sidecars, the sidecars faults of their own, and the witnesses deaths to see.
    fn add_witnesses(&mut self, scenario: &mut Scenario, lease: Duration) {
        let (candidates, span) = (scenario.nodes.clone(), scenario.healed_at().max(lease));
        for (main, node) in candidates.iter().enumerate() {
            let Some(pod) = node.pod else { continue };
            use Container::{NotShown, Own, Shared, UnderInit};
            scenario.nodes[main].container = self.pick(&[Own, Own, Own, UnderInit, Shared, NotShown]);
            let id = scenario.nodes.len();
            scenario.nodes.push(Node {
                restart: Some(self.span(ms(10), secs(10))),
                may_watch: node.may_watch,
                ..Node::witness(main, self.span(ms(1), lease))
            });
            // Another candidate in its network namespace may have only the socket to go by: see docs/design/safety.md.
            let alone = candidates.iter().filter(|other| other.pod == Some(pod)).count() == 1;
            for _ in 0..self.0.u32(1..=4) {
                let act = match self.0.u32(..8) {
                    0..3 if alone => Act::To(main, Incident::SlowDeath(self.span(ms(1), ms(500)))),
                    0..4 => Act::To(main, Incident::Crash),
                    4 if !alone => Act::To(main, Incident::ForgedDeath),
                    4 | 5 => Act::To(id, self.incident(lease)),
                    _ => Act::Network(Some(id), self.weather(lease)),
                };
                scenario.script.push((span * self.0.u32(..100) / 100, act));
            }
        }
        scenario.script.sort_by_key(|(at, _)| *at);
    }

    /// The first node always comes back, and its program works. The others may arrive at any time, as in a rollout.
    fn add_revisions(&mut self, scenario: &mut Scenario) {
        let span = scenario.healed_at();
        let revisions = [1, 2, 3].map(|number| {
            let passes = Program::Passes(self.span(ms(1), secs(5)));
            let other = [passes, Program::Exits(self.span(ms(1), secs(1))), Program::Hangs];
            let program = if number == 1 { passes } else { self.pick(&other) };
            Revision { number, program, start_timeout: self.pick(&[secs(6), secs(12)]) }
        });
        for (id, node) in scenario.nodes.iter_mut().enumerate() {
            if node.kind != Kind::Ours || node.witness_of.is_some() {
                continue;
            } else if self.one_in(6) {
                node.once = self.one_in(2);
                continue;
            }
            (node.revision, node.probed) =
                (Some(if id == 0 { revisions[0] } else { self.pick(&revisions) }), true);
            // The kubelet's backoff.
            node.restart = node.restart.map(|delay| if node.keeps_exiting() { secs(30) } else { delay });
            if id > 0 && self.one_in(2) {
                node.starts = Some(span * self.0.u32(..100) / 100);
            }
        }
    }

    fn found(&mut self) -> Found {
        let stranger = Found::Stranger {
            duration_seconds: self.pick(&[1, 5, 20]),
            transitions: self.pick(&[0, 7, i32::MAX - 2, i32::MAX - 1, i32::MAX]),
            years_off: self.pick(&[-1, 0, 1]),
        };
        if self.one_in(4) {
            self.pick(&[Found::EmptySpec, Found::HolderOnly, stranger, stranger])
        } else {
            Found::Nothing
        }
    }

    fn script(&mut self, nodes: usize, lease: Duration) -> Vec<(Duration, Act)> {
        let weights = [self.0.u32(..4), self.0.u32(1..5), self.pick(&[0, 0, 1, 3])];
        let favourites = [self.edit(lease), self.edit(lease), self.edit(lease)];
        let mut time = self.lasting(lease) / 2;
        let mut script = Vec::new();
        for _ in 0..self.0.u32(1..=16) {
            let node = self.0.usize(..nodes);
            let roll = self.0.u32(..weights.iter().sum::<u32>());
            let act = if roll < weights[0] {
                Act::To(node, self.incident(lease))
            } else if roll < weights[0] + weights[1] {
                Act::Network((!self.one_in(5)).then_some(node), self.weather(lease))
            } else {
                Act::Outsider(self.pick(&favourites))
            };
            if act == Act::Outsider(Edit::Restore) {
                script.push((time.saturating_sub(self.lasting(lease)), Act::Outsider(Edit::Snapshot)));
            }
            script.push((time, act));
            time += if self.one_in(4) { self.lasting(lease) / 2 } else { self.span(ms(1), lease / 2) };
        }
        script.sort_by_key(|(at, _)| *at);
        script
    }

    pub fn incident(&mut self, lease: Duration) -> Incident {
        let span = self.lasting(lease);
        match self.0.u32(..23) {
            0..5 => Incident::Sigterm,
            5 => Incident::SecondSignal,
            6 => Incident::PreStop { sigterm_after: span },
            7 | 8 => Incident::End(self.pick(&[Reason::StepDown, Reason::WorkFailed, Reason::WorkStalled])),
            9..12 => Incident::Crash,
            12 => Incident::Orphan(span),
            13 | 14 => Incident::Freeze(span),
            15 => Incident::Unready(span),
            16 => Incident::WallStep { seconds: self.pick(&[-31_536_000, -3600, -2, 2, 3600, 31_536_000]) },
            17 => Incident::WallStandsStill,
            18 => Incident::WatchEnds,
            19 => Incident::GiveWay(span),
            20 | 21 => Incident::WatchMerges(self.span(ms(1), secs(3))),
            _ => Incident::WatchDies,
        }
    }

    pub fn weather(&mut self, lease: Duration) -> Weather {
        let delay = self.lasting(lease);
        let fate = match self.0.u32(..13) {
            0..3 => Fate::Lost,
            3 | 4 => Fate::ReplyLost,
            5 | 6 if self.one_in(3) => Fate::Queued(delay),
            5 | 6 => Fate::Late(delay),
            7 | 8 => Fate::ReplyLate(delay),
            9 => Fate::Refused(self.pick(&[Reason::ApiUnreachable, Reason::Forbidden, Reason::Unauthorized])),
            10 => Fate::Throttled(self.pick(&[secs(1), secs(4), secs(30)])),
            11 => Fate::Conflict,
            _ => Fate::BadGateway(delay),
        };
        let hits = self.pick(&[
            Traffic::All,
            Traffic::All,
            Traffic::Writes,
            Traffic::Writes,
            Traffic::Reads,
            Traffic::Watches,
        ]);
        Weather { fate, hits, percent: self.pick(&[30, 70, 100, 100]), lasting: self.lasting(lease) }
    }

    fn edit(&mut self, lease: Duration) -> Edit {
        match self.0.u32(..27) {
            0..5 => Edit::Delete,
            5..8 => Edit::ClearHolder,
            8 | 9 => Edit::ClearSpec,
            10 | 11 => Edit::Wipe,
            12 | 13 => Edit::Recreate,
            14 | 15 => Edit::Label,
            16 => Edit::Churn(self.span(ms(200), lease / 2)),
            17 => Edit::GarbleAnnotations,
            18 => Edit::StripAnnotations,
            19 | 20 => Edit::StepDown,
            21 => Edit::ForceRelease,
            22 => Edit::Usurp,
            23 => Edit::Restore,
            _ => Edit::OldRelease,
        }
    }
}
