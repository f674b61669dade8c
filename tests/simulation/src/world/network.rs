//! What becomes of each message.

use std::time::Duration;

use kube_handover_proto::{Failure, Input, Reason, Reply, Request, RequestId, Verb, WatchEvent};

use super::{World, agenda::Event};
use crate::{
    fact::{Fact, Pid, Sender},
    scenario::{Fate, Traffic, ms},
};

/// How often the driver says that a request is still in its queue.
const REPORT_EVERY: Duration = ms(400);

impl World<'_> {
    /// Luck depends on the message alone, so that shrinking one part of a history leaves the rest as it was.
    fn luck(&self, pid: Pid, message: u64) -> fastrand::Rng {
        let node = self.processes[pid].name.node as u64;
        fastrand::Rng::with_seed(self.scenario.seed ^ (node << 48) ^ message.wrapping_mul(0x9e37_79b9))
    }

    pub(super) fn latency(&self, pid: Pid, message: u64) -> Duration {
        let micros = self.scenario.latency.as_micros() as u64;
        Duration::from_micros(self.luck(pid, !message).u64(micros / 2..=micros))
    }

    pub(super) fn fate(&mut self, pid: Pid, id: RequestId, traffic: Traffic, message: u64) -> Option<Fate> {
        let (now, node) = (self.now(), self.processes[pid].name.node);
        self.weather.retain(|(_, _, until)| now < *until);
        let mut luck = self.luck(pid, message);
        let (_, weather, _) = self.weather.iter().find(|(target, weather, _)| {
            target.is_none_or(|target| target == node)
                && (weather.hits == Traffic::All || weather.hits == traffic)
                && luck.u8(..100) < weather.percent
        })?;
        self.witnesses.see(Fact::Hit(pid, id, weather.fate));
        Some(weather.fate)
    }

    pub(super) fn send(&mut self, pid: Pid, id: RequestId, request: Request) {
        let verb = request.verb();
        let forbidden = verb == Verb::Watch && !self.node(pid).may_watch;
        let fate = match forbidden {
            true => Some(Fate::Refused(Reason::Forbidden)),
            false => self.fate(pid, id, traffic(verb), id.0),
        };
        let sender = Sender { pid, id, sent: self.now() };
        let arrival = self.now() + self.latency(pid, id.0);
        if let Some(Fate::Queued(delay)) = fate {
            let reports = (1..).map(|count| REPORT_EVERY * count).take_while(|waited| *waited < delay);
            for waited in reports.chain([delay]) {
                self.agenda.add(sender.sent + waited, Event::Tell(pid, Input::HeldBack(id), None));
            }
        }
        let Passage { delay, reply_delay, refusal } = Passage::of(id, verb, fate);
        if let Some(delay) = delay {
            self.agenda.add(arrival + delay, Event::Arrive(sender, request, reply_delay));
        }
        if let Some(input) = refusal {
            self.agenda.add(arrival, Event::Tell(pid, input, None));
        }
    }
}

/// How much longer than usual a request and its reply take, if they arrive, and what its sender is told at once.
pub struct Passage {
    pub delay: Option<Duration>,
    pub reply_delay: Option<Duration>,
    pub refusal: Option<Input>,
}

impl Passage {
    pub fn of(id: RequestId, verb: Verb, fate: Option<Fate>) -> Self {
        let prompt = Some(Duration::ZERO);
        let failed = |failure| match verb {
            Verb::Watch => Some(Input::Watch(id, WatchEvent::Failed(failure))),
            _ => Some(Input::Reply(id, Reply::Failed(failure))),
        };
        let (delay, reply_delay, refusal) = match fate {
            None => (prompt, prompt, None),
            Some(Fate::Lost) => (None, None, None),
            Some(Fate::ReplyLost) => (prompt, None, None),
            Some(Fate::Late(delay) | Fate::Queued(delay)) => (Some(delay), prompt, None),
            Some(Fate::ReplyLate(delay)) => (prompt, Some(delay), None),
            Some(Fate::Refused(reason)) => (None, None, failed(Failure::new(reason, "refused"))),
            Some(Fate::Conflict) if verb != Verb::Watch => {
                (None, None, Some(Input::Reply(id, Reply::Conflict)))
            }
            Some(Fate::Conflict) => (None, None, failed(Failure::new(Reason::Rejected, "409"))),
            Some(Fate::Throttled(pause)) => (
                None,
                None,
                failed(Failure { retry_after: Some(pause), ..Failure::new(Reason::Throttled, "429") }),
            ),
            Some(Fate::BadGateway(delay)) => {
                (Some(delay), None, failed(Failure::new(Reason::ApiError, "502")))
            }
        };
        Self { delay, reply_delay, refusal }
    }
}

pub fn traffic(verb: Verb) -> Traffic {
    match verb {
        Verb::Get => Traffic::Reads,
        Verb::Create | Verb::Update => Traffic::Writes,
        Verb::Watch => Traffic::Watches,
    }
}
