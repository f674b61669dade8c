//! The candidates for one Lease.

use std::{collections::BTreeMap, rc::Rc, time::Duration};

use anyhow::{Context, bail, ensure};
use rustix::process::{Pid, Signal};
use tokio::{
    process::Command,
    sync::mpsc,
    time::{Instant, timeout_at},
};

use super::{
    Contender, Kind, Launch, Moment, Site, Timings, millis_between,
    process::{Event, Process},
    timeline::Timeline,
};

/// A plugged-in command need not say `ready`.
const ASSUMED_READY_AFTER: Duration = Duration::from_secs(2);

/// What ends a leader's term.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trigger {
    Sigterm,
    /// SIGKILL.
    Crash,
    /// SIGKILL, and a new process at once, all with `--crash-takeover`.
    CrashAndRestart,
}

#[derive(Clone)]
pub struct Setup {
    pub contender: Contender,
    pub timings: Timings,
    pub trigger: Trigger,
    /// How each candidate reaches the API server, if not directly.
    pub route: Option<Rc<dyn Fn(MemberId) -> kube::Config>>,
    /// How many Leases each process stands for.
    pub slots: usize,
}

impl Setup {
    /// One Lease, reached directly, and handed over on SIGTERM.
    pub fn new(contender: Contender, timings: Timings) -> Self {
        Self { contender, timings, trigger: Trigger::Sigterm, route: None, slots: 1 }
    }
}

/// Later members have greater numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MemberId(pub(super) usize);

struct Member {
    process: Process,
    ready: bool,
    dismissed: bool,
}

#[derive(Clone, Copy)]
pub struct Handover {
    pub from: MemberId,
    pub to: MemberId,
    pub signalled: Moment,
    pub stopped: Moment,
    pub started: Moment,
}

impl Handover {
    pub fn gap_ms(&self) -> f64 {
        millis_between(self.stopped, self.started)
    }

    pub fn since_signal_ms(&self) -> f64 {
        millis_between(self.signalled, self.started)
    }
}

pub struct Group<'a> {
    site: &'a Site,
    setup: Setup,
    lease: String,
    members: BTreeMap<MemberId, Member>,
    joined: usize,
    timeline: Timeline,
    sender: mpsc::UnboundedSender<(MemberId, Event)>,
    events: mpsc::UnboundedReceiver<(MemberId, Event)>,
}

impl<'a> Group<'a> {
    pub fn new(site: &'a Site, setup: Setup) -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        let lease = site.reserve(setup.slots);
        Self {
            site,
            setup,
            lease,
            members: BTreeMap::new(),
            joined: 0,
            timeline: Timeline::default(),
            sender,
            events,
        }
    }

    pub fn lease(&self) -> &str {
        &self.lease
    }

    pub fn timeline(&self) -> &Timeline {
        &self.timeline
    }

    pub fn identity(&self, member: MemberId) -> String {
        format!("candidate-{}", member.0 + 1)
    }

    pub fn leader(&self) -> anyhow::Result<MemberId> {
        self.timeline.leader().context("nobody leads")
    }

    pub fn standbys(&self) -> Vec<MemberId> {
        self.members.keys().copied().filter(|&member| Some(member) != self.timeline.leader()).collect()
    }

    pub fn pid(&self, member: MemberId) -> anyhow::Result<Pid> {
        self.members.get(&member).and_then(|member| member.process.pid()).context("the candidate has gone")
    }

    /// Starts the first candidate, and waits until it works.
    pub async fn add_leader(&mut self) -> anyhow::Result<MemberId> {
        let member = self.start_candidate()?;
        self.wait_for("the first candidate to lead", |group| group.timeline.working() == group.setup.slots)
            .await?;
        Ok(member)
    }

    /// Starts a candidate, and waits until it stands for election.
    pub async fn add_standby(&mut self) -> anyhow::Result<MemberId> {
        let member = self.start_candidate()?;
        self.wait_until_ready(member).await
    }

    /// Adds one of `wanted` standbys. Of the floor's, the last acquires and the rest only watch.
    pub async fn add_standby_of(&mut self, wanted: usize) -> anyhow::Result<MemberId> {
        if self.setup.contender.kind != Kind::Floor || self.standbys().len() + 1 == wanted {
            return self.add_standby().await;
        }
        let member = self.start(|launch| Ok(launch.candidate(&["floor", "--watch-only"])))?;
        self.wait_until_ready(member).await
    }

    /// Ends the leader's term, and waits until it has gone and its work has resumed elsewhere.
    /// There is nothing to measure if two were working already.
    pub async fn hand_over(&mut self) -> anyhow::Result<Option<Handover>> {
        self.idle(Duration::ZERO).await?;
        self.wait_for("a leader", |group| group.timeline.working() > 0).await?;
        let from = self.leader()?;
        let slots = self.setup.slots;
        let overlapping = self.timeline.working() > slots;
        let earlier = self.timeline.spans().len();
        let signalled = Moment::now();
        self.end_term(from).await?;
        self.wait_for("the old leader to exit and a standby to lead", |group| {
            !group.members.contains_key(&from) && (overlapping || group.timeline.working() >= slots)
        })
        .await?;
        let (old, new) = self.timeline.spans().split_at(earlier);
        let stopped = old.iter().filter(|span| span.member == from).filter_map(|span| span.end).max();
        let successor = new.iter().take(slots).max_by_key(|span| span.start).filter(|_| !overlapping);
        Ok(stopped.zip(successor).map(|(stopped, successor)| Handover {
            from,
            to: successor.member,
            signalled,
            stopped,
            started: successor.start,
        }))
    }

    /// SIGTERM to a leader that has no standby, and waits until it has gone.
    pub async fn retire(&mut self) -> anyhow::Result<()> {
        self.terminate(self.leader()?)?;
        self.wait_for("the last leader to exit", |group| group.members.is_empty()).await
    }

    /// SIGKILL, and waits until it has gone.
    pub async fn kill(&mut self, member: MemberId) -> anyhow::Result<()> {
        self.dismiss(member)?.signal_group(Signal::KILL);
        self.timeline.stop_all(member, Moment::now());
        self.wait_for("a killed candidate to end", |group| !group.members.contains_key(&member)).await
    }

    /// Follows the candidates for a while.
    pub async fn idle(&mut self, duration: Duration) -> anyhow::Result<()> {
        while let Ok((member, event)) = self.events.try_recv() {
            self.apply(member, event).await?;
        }
        self.follow(duration, |_| duration.is_zero()).await.map(drop)
    }

    async fn end_term(&mut self, leader: MemberId) -> anyhow::Result<()> {
        match self.setup.trigger {
            Trigger::Sigterm => self.terminate(leader),
            Trigger::Crash => self.kill(leader).await,
            Trigger::CrashAndRestart => {
                self.kill(leader).await?;
                self.start_candidate().map(drop)
            }
        }
    }

    fn terminate(&mut self, member: MemberId) -> anyhow::Result<()> {
        // A shell does not pass signals on.
        let behind_shell = self.setup.contender.kind == Kind::Command;
        let process = self.dismiss(member)?;
        if behind_shell {
            process.signal_group(Signal::TERM)
        } else {
            process.signal(Signal::TERM)
        }
        if !self.setup.contender.reports_stop {
            self.timeline.stop_all(member, Moment::now());
        }
        Ok(())
    }

    fn dismiss(&mut self, member: MemberId) -> anyhow::Result<&Process> {
        let member = self.members.get_mut(&member).context("the candidate has gone")?;
        member.dismissed = true;
        Ok(&member.process)
    }

    fn start_candidate(&mut self) -> anyhow::Result<MemberId> {
        self.start(|launch| (launch.setup.contender.start)(launch))
    }

    fn start(&mut self, build: fn(&Launch) -> anyhow::Result<Command>) -> anyhow::Result<MemberId> {
        let member = MemberId(self.joined);
        self.joined += 1;
        let (site, setup, lease, identity) = (self.site, &self.setup, &self.lease, &self.identity(member));
        let config = setup.route.as_ref().map_or_else(|| site.config.clone(), |route| route(member));
        let kubeconfig = &site.write_kubeconfig(&format!("{lease}-{identity}"), &config)?;
        let command = build(&Launch { site, setup, lease, identity, kubeconfig })?;
        let sender = self.sender.clone();
        let report = move |event| _ = sender.send((member, event));
        let process = Process::start(command, setup.contender.parse, report)?;
        self.members.insert(member, Member { process, ready: false, dismissed: false });
        Ok(member)
    }

    async fn wait_until_ready(&mut self, member: MemberId) -> anyhow::Result<MemberId> {
        let ready = |group: &Self| group.members.get(&member).is_some_and(|member| member.ready);
        match self.setup.contender.kind {
            Kind::Command => _ = self.follow(ASSUMED_READY_AFTER, ready).await?,
            _ => self.wait_for("a standby to be ready", ready).await?,
        }
        Ok(member)
    }

    /// Follows the candidates until `done`, and fails after two leases and half a minute.
    pub async fn wait_for(&mut self, what: &str, done: impl Fn(&Self) -> bool) -> anyhow::Result<()> {
        let limit = self.setup.timings.lease_duration * 2 + Duration::from_secs(30);
        ensure!(self.follow(limit, done).await?, "waited {} for {what}", crate::duration::show(limit));
        Ok(())
    }

    /// Whether `done` came to hold within `limit`.
    async fn follow(&mut self, limit: Duration, done: impl Fn(&Self) -> bool) -> anyhow::Result<bool> {
        let deadline = Instant::now() + limit;
        while !done(self) {
            let Ok(Some((member, event))) = timeout_at(deadline, self.events.recv()).await else {
                return Ok(false);
            };
            self.apply(member, event).await?;
        }
        Ok(true)
    }

    async fn apply(&mut self, id: MemberId, event: Event) -> anyhow::Result<()> {
        let Some(member) = self.members.get_mut(&id) else { return Ok(()) };
        member.ready = true;
        match event {
            Event::Ready => {}
            Event::Started(at, slot) => self.timeline.start(id, slot, at),
            Event::Stopped(at, slot) => self.timeline.stop(id, slot, at),
            Event::Ended(at, last_words) => {
                self.timeline.stop_all(id, at);
                let status = member.process.reap().await?;
                if !member.dismissed {
                    bail!("a candidate ended by itself ({status}): {last_words}");
                }
                self.members.remove(&id);
            }
        }
        Ok(())
    }
}
