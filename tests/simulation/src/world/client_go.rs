//! A model of client-go's `leaderelection` with `ReleaseOnCancel`, in a program that exits on a loss.
//!
//! It speaks the machine's inputs and actions, and shares none of its logic.

use std::time::Duration;

use kube_handover_proto::{
    Action, Connection, Identity, Input, Instant, MachineSettings, Now, Reason, Record, Reply, Request,
    RequestId, Spec, Timestamp,
};

use super::outsider::held_by;
use crate::scenario::Release;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Standby,
    Leader,
    Releasing,
    Done,
}

#[derive(Clone, Copy, PartialEq)]
enum Call {
    /// A leader's update without a read before it.
    FastPath,
    Get,
    Write,
}

pub struct ClientGo {
    settings: MachineSettings,
    release: Release,
    random: fastrand::Rng,
    phase: Phase,
    working: bool,
    /// It has released on the signal, and the process waits for the work.
    draining: bool,
    /// The object of the last answer, which an update is made on.
    lease: Record,
    observed: Spec,
    observed_at: Instant,
    /// The spec of the last read. Only a change in this restarts a standby's timer.
    raw: Spec,
    call: Option<(Call, RequestId)>,
    last_id: RequestId,
    next_try: Instant,
    /// The end of this round of renewing or of releasing, or the timeout of a standby's request.
    give_up: Option<Instant>,
}

impl ClientGo {
    pub fn new(settings: MachineSettings, release: Release) -> Self {
        Self {
            random: fastrand::Rng::with_seed(settings.seed),
            settings,
            release,
            phase: Phase::Standby,
            working: false,
            draining: false,
            lease: Record::default(),
            observed: Spec::default(),
            observed_at: Instant::default(),
            raw: Spec::default(),
            call: None,
            last_id: RequestId::default(),
            next_try: Instant::default(),
            give_up: None,
        }
    }

    /// Returns when it next has to wake.
    pub fn handle(&mut self, now: Now, input: Input, actions: &mut Vec<Action>) -> Option<Instant> {
        if self.give_up.take_if(|at| *at <= now.instant).is_some() {
            actions.extend(self.call.take().map(|(_, id)| Action::Cancel(id)));
            match self.phase {
                Phase::Standby => self.rest(now),
                // The release comes before the work is cancelled.
                Phase::Leader => self.release(now, actions),
                Phase::Releasing | Phase::Done => self.phase = Phase::Done,
            }
        }
        match input {
            Input::Reply(id, reply) => {
                if let Some((call, _)) = self.call.take_if(|(_, awaited)| *awaited == id) {
                    self.on_reply(now, call, reply, actions);
                }
            }
            Input::Terminate(reason) if self.working => {
                actions.push(Action::Stop(reason));
                if self.release == Release::BeforeWork && self.phase == Phase::Leader {
                    self.draining = true;
                    self.release(now, actions);
                }
            }
            Input::Terminate(_) if self.phase == Phase::Standby => self.phase = Phase::Done,
            Input::WorkStopped | Input::WorkAbandoned => {
                (self.working, self.draining) = (false, false);
                self.release(now, actions);
            }
            _ => {}
        }
        if self.phase == Phase::Done {
            self.give_up = None;
            actions.extend((!self.draining).then_some(Action::Finished));
            return None;
        }
        if self.call.is_none() && self.next_try <= now.instant {
            self.try_acquire_or_renew(now, actions);
        }
        self.give_up.into_iter().chain(self.call.is_none().then_some(self.next_try)).min()
    }

    fn try_acquire_or_renew(&mut self, now: Now, actions: &mut Vec<Action>) {
        self.give_up.get_or_insert(now.instant + self.settings.timings.renew_deadline);
        if self.is_holder(&self.observed) && self.is_valid(now) {
            self.write(now, Call::FastPath, actions);
        } else {
            self.send(Call::Get, Request::Get, actions);
        }
    }

    fn on_reply(&mut self, now: Now, call: Call, reply: Reply, actions: &mut Vec<Action>) {
        match (call, reply) {
            (Call::Get, Reply::Found(lease))
                if self.phase == Phase::Releasing
                    && self.is_holder(if self.release == Release::FromMemory {
                        &self.observed
                    } else {
                        &lease.spec
                    }) =>
            {
                let spec = held_by("", 1, lease.transitions(), now.wall);
                self.send(Call::Write, Request::Update(Record { spec, ..lease }), actions);
            }
            _ if self.phase == Phase::Releasing => self.phase = Phase::Done,
            (Call::Get, Reply::Found(lease)) => {
                let raw = to_the_second(&lease.spec);
                if raw != self.raw {
                    (self.raw, self.observed, self.observed_at) = (raw, lease.spec.clone(), now.instant);
                }
                self.lease = lease;
                if self.lease.holder().is_some() && self.is_valid(now) && !self.is_holder(&self.observed) {
                    self.rest(now);
                } else {
                    self.write(now, Call::Write, actions);
                }
            }
            (Call::Get, Reply::NotFound) => {
                self.lease = Record::default();
                self.write(now, Call::Write, actions);
            }
            (_, Reply::Found(lease)) => {
                (self.observed, self.observed_at) = (lease.spec.clone(), now.instant);
                let valid_until = now.instant + self.settings.timings.renew_deadline;
                actions.push(match self.phase {
                    Phase::Standby => Action::Begin {
                        token: lease.version.unwrap_or_default(),
                        valid_until,
                        gap: Duration::ZERO,
                    },
                    _ => Action::Extend { valid_until },
                });
                (self.lease, self.phase, self.working, self.give_up) = (lease, Phase::Leader, true, None);
                self.rest(now);
            }
            (Call::FastPath, _) => self.send(Call::Get, Request::Get, actions),
            _ => self.rest(now),
        }
    }

    fn write(&mut self, now: Now, call: Call, actions: &mut Vec<Action>) {
        let (me, seconds) = (self.settings.identity.as_str(), self.settings.timings.lease_seconds());
        let transitions = self.lease.transitions();
        let spec = if self.lease.version.is_none() {
            held_by(me, seconds, 0, now.wall)
        } else if self.is_holder(&self.observed) {
            Spec { acquired: self.observed.acquired.clone(), ..held_by(me, seconds, transitions, now.wall) }
        } else {
            held_by(me, seconds, transitions.wrapping_add(1), now.wall)
        };
        self.send(call, Request::write(Record { spec, ..self.lease.clone() }), actions);
    }

    fn release(&mut self, now: Now, actions: &mut Vec<Action>) {
        if self.phase == Phase::Leader {
            self.phase = Phase::Releasing;
            self.give_up = Some(now.instant + self.settings.timings.renew_deadline);
            actions.extend((self.working && !self.draining).then_some(Action::Lost(Reason::DeadlinePassed)));
            self.send(Call::Get, Request::Get, actions);
        }
    }

    fn rest(&mut self, now: Now) {
        let period = self.settings.timings.retry_period;
        self.next_try = now.instant + period;
        if self.phase == Phase::Standby {
            self.next_try = self.next_try + period.mul_f64(1.2 * self.random.f64());
            self.give_up = None;
        }
    }

    fn send(&mut self, call: Call, request: Request, actions: &mut Vec<Action>) {
        self.last_id.0 += 1;
        actions.extend(self.call.replace((call, self.last_id)).map(|(_, id)| Action::Cancel(id)));
        actions.push(Action::Send(self.last_id, request, Connection::Warm));
    }

    fn is_holder(&self, spec: &Spec) -> bool {
        spec.holder.as_ref().map(Identity::as_str) == Some(self.settings.identity.as_str())
    }

    fn is_valid(&self, now: Now) -> bool {
        let seconds = self.observed.duration_seconds.unwrap_or(0).unsigned_abs();
        now.instant < self.observed_at + Duration::from_secs(seconds.into())
    }
}

/// client-go compares records through a type that drops fractions of a second.
fn to_the_second(spec: &Spec) -> Spec {
    let cut = |time: &Option<Timestamp>| {
        let wall = time.as_ref()?.wall_time()?;
        Some(kube_handover_proto::WallTime(wall.0 - wall.0 % 1_000_000).into())
    };
    Spec { acquired: cut(&spec.acquired), renewed: cut(&spec.renewed), ..spec.clone() }
}
