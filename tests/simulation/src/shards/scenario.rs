//! Everything that decides a history of shards.

use std::{sync::Arc, time::Duration};

use kube_handover_proto::{Layout, Part, ShardIndex};

use crate::scenario::{Edit, Incident, Node, NodeId, Weather, ms};

#[derive(Clone, Debug, PartialEq)]
pub struct Scenario {
    pub seed: u64,
    /// A message takes from half of this to all of it.
    pub latency: Duration,
    pub replicas: Vec<Replica>,
    pub script: Vec<(Duration, Act)>,
    /// The history goes on until then, even if nothing happens.
    pub lasts: Duration,
}

impl Scenario {
    pub fn calm(replicas: impl IntoIterator<Item = Replica>) -> Self {
        Self {
            seed: 0,
            latency: ms(2),
            replicas: replicas.into_iter().collect(),
            script: Vec::new(),
            lasts: Duration::ZERO,
        }
    }

    pub fn at(mut self, time: Duration, act: Act) -> Self {
        self.script.push((time, act));
        self
    }

    /// When the last fault is over. From then on all work stops promptly, too.
    pub fn healed_at(&self) -> Duration {
        let reach = |act: &Act| match *act {
            Act::To(node, incident) => crate::scenario::Act::To(node, incident).reach(),
            Act::Network(node, _, weather) => crate::scenario::Act::Network(node, weather).reach(),
            Act::Outsider(..) => Duration::ZERO,
        };
        let changes = self.replicas.iter().flat_map(|it| [it.node.starts, it.retires]).flatten();
        self.script.iter().map(|(at, act)| *at + reach(act)).chain(changes).fold(self.lasts, Duration::max)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Replica {
    pub node: Node,
    /// Without one it is a witness, or stands for one leader on `NAME`.
    pub layout: Option<Layout>,
    pub revision: u8,
    /// When its pod is deleted: it gets SIGTERM, and is not restarted.
    pub retires: Option<Duration>,
    /// With it, only this shard's work is that of the node, and the rest stops promptly.
    pub slow_shard: Option<ShardIndex>,
    /// Without them it may only create the shards' Leases, as under a Role that names `NAME`.
    pub has_rights: bool,
    /// With it, its revision has to prove itself.
    pub program: Option<Program>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Program {
    Sound,
    /// It fails right after its start, until the faults are over.
    Exits,
    /// The same, but only on the shard that has the trials.
    FailsOnFirstShard,
}

impl Replica {
    pub fn revision_name(&self) -> Arc<str> {
        format!("r{}", self.revision).into()
    }

    pub fn new(node: Node, layout: Option<Layout>) -> Self {
        Self { node, layout, revision: 0, retires: None, slow_shard: None, has_rights: true, program: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Act {
    To(NodeId, Incident),
    /// Befalls one node's requests, or everybody's.
    Network(Option<NodeId>, Leases, Weather),
    Outsider(Part, Edit),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Leases {
    All,
    Shards,
    Only(Part),
}

impl Leases {
    pub fn contain(self, part: Part) -> bool {
        match self {
            Self::All => true,
            Self::Shards => part != Part::Whole,
            Self::Only(only) => part == only,
        }
    }
}
