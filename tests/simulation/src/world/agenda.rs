//! What is still to happen.

use std::{collections::VecDeque, time::Duration};

use kube_handover_proto::{Input, Request};

use crate::{
    fact::{Change, Pid, Sender},
    scenario::{Act, Edit, NodeId},
};

pub enum Event {
    Act(Act),
    /// An edit that an earlier act has led to.
    Edit(Edit),
    Heal,
    Start(NodeId),
    /// A request reaches the server. Its reply takes this much longer than usual, or never comes.
    Arrive(Sender, Request, Option<Duration>),
    Tell(Pid, Input, Option<Change>),
    /// The work of the process's nth term ends.
    WorkEnds(Pid, u32),
    /// It has something to say, if it is still there.
    WorkSays(Pid, u32, Input),
    OrphanEnds(Pid),
    Abort(Pid),
}

/// Events by time, and at one time in the order of their coming.
pub struct Agenda<E = Event>(VecDeque<(Duration, E)>);

impl<E> Default for Agenda<E> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<E> Agenda<E> {
    pub fn add(&mut self, at: Duration, event: E) {
        let index = self.0.partition_point(|(time, _)| *time <= at);
        self.0.insert(index, (at, event));
    }

    pub fn cancel(&mut self, is_void: impl Fn(&E) -> bool) {
        self.0.retain(|(_, event)| !is_void(event));
    }

    pub fn next_time(&self) -> Option<Duration> {
        self.0.front().map(|(at, _)| *at)
    }

    pub fn pop(&mut self) -> Option<E> {
        self.0.pop_front().map(|(_, event)| event)
    }
}
