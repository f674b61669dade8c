//! What can be seen of a history from outside the machines.

use std::{fmt, time::Duration};

use kube_handover_proto::{Action, Identity, Input, Record, RequestId};

use crate::{
    scenario::{Act, Edit, Fate, Node, NodeId},
    world::Clock,
};

/// Names a process. They are numbered in the order of their starts.
pub type Pid = usize;

/// Counts the changes of the Lease. Unlike a `resourceVersion`, it never goes back.
pub type Change = usize;

/// A process's name: its node's letter, and how many have run there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name {
    pub node: NodeId,
    pub life: u32,
}

impl Name {
    pub fn identity(self) -> Identity {
        self.to_string().as_str().into()
    }
}

pub fn letter(node: NodeId) -> String {
    let letter = char::from(b'a' + (node % 26) as u8);
    letter.to_string().repeat(node / 26 + 1)
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", letter(self.node), self.life)
    }
}

/// A request's origin.
#[derive(Clone, Copy, Debug)]
pub struct Sender {
    pub pid: Pid,
    pub id: RequestId,
    pub sent: Duration,
}

#[derive(Clone, Copy, Debug)]
pub enum Author {
    Process(Sender),
    Outsider(Edit),
    /// Whoever left the Lease before the history began.
    Past,
}

#[derive(Clone, Copy, Debug)]
pub enum Fact<'a> {
    Scripted(&'a Act),
    Healed,
    Started {
        pid: Pid,
        name: Name,
        node: &'a Node,
        clock: Clock,
    },
    Exited(Pid),
    Frozen {
        pid: Pid,
        until: Duration,
    },
    /// `shows` is the state of the Lease that the input tells of.
    Told {
        pid: Pid,
        input: &'a Input,
        shows: Option<Change>,
    },
    Did(Pid, &'a Action),
    /// The process has done all that its input led to, and next wakes at this true time.
    Rested(Pid, Option<Duration>),
    /// The machine has changed the true time by which latecomers must end. It comes before the actions of that turn.
    FinishBy(Pid, Option<Duration>),
    /// Whether the machine lets its pod be ready has changed to this. At first it does not.
    Ready(Pid, bool),
    WorkGone(Pid),
    /// The weather has hit a request, or an event of a watch.
    Hit(Pid, RequestId, Fate),
    Refused(Sender, kube_handover_proto::store::Refusal),
    Stored {
        by: Author,
        change: Change,
        before: Option<&'a Record>,
        after: Option<&'a Record>,
    },
}

pub trait Observer {
    fn observe(&mut self, now: Duration, fact: Fact);
}

impl Observer for () {
    fn observe(&mut self, _: Duration, _: Fact) {}
}
