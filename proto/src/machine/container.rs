//! What is known of the container of one holder at our own site.
//!
//! A dying PID 1 closes its sockets before the kernel kills the rest of its container. A restart comes after both,
//! but whoever runs beside the holder has to wait for the end of the container itself.

use super::{Role, step::Step};
use crate::{Action, Identity, Instant, Notice, ProcessKey, Proof, Sighting};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Container {
    pub holder: Identity,
    process: ProcessKey,
    state: ContainerState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum ContainerState {
    Awaited,
    Gone(Instant),
    OutOfSight,
}

impl Container {
    pub fn observe(step: &mut Step, holder: &Identity, proof: &Proof, role: Role) -> Self {
        let process = proof.process.clone();
        let mut container = Self { holder: holder.clone(), process, state: ContainerState::Awaited };
        // Any other PID 1 can outlive the holder for good, and a candidate may be the restart under it.
        match proof.init.filter(|init| role == Role::Witness || init.is_holder) {
            Some(init) => step.act(Action::Observe(proof.process.clone(), init)),
            None => {
                let why = "it does not show its container: it is not the container's PID 1, is of an earlier release, or may not call pidfd_open";
                container.on_sighting(step, Sighting::Lost(why.into()), role);
            }
        }
        container
    }

    pub fn is_of(&self, process: &ProcessKey) -> bool {
        self.process == *process
    }

    pub fn on_sighting(&mut self, step: &mut Step, sighting: Sighting, role: Role) {
        let notice = match sighting {
            Sighting::Running => Notice::Witnessing(self.holder.clone()),
            Sighting::Gone => return self.state = ContainerState::Gone(step.now),
            Sighting::Lost(why) => {
                self.state = ContainerState::OutOfSight;
                Notice::CannotWitness(self.holder.clone(), why)
            }
        };
        if role == Role::Witness {
            step.notice(notice);
        }
    }

    pub fn gone_at(&self) -> Option<Instant> {
        if let ContainerState::Gone(at) = self.state { Some(at) } else { None }
    }

    /// Whether a free socket would now show the holder's work to be gone.
    pub fn leaves_it_to_the_socket(&self, role: Role) -> bool {
        match self.state {
            ContainerState::Awaited => false,
            ContainerState::Gone(_) => true,
            ContainerState::OutOfSight => role == Role::Candidate,
        }
    }
}
