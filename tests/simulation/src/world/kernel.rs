//! What the kernel shows of one process to another: its socket, and the end of its container.

use kube_handover_proto::{Init, Input, ProcessKey, Proof, Sighting, Site};

use super::{World, agenda::Event};
use crate::{
    fact::{Name, Pid},
    scenario::Container,
};

/// Those who follow a process's container.
#[derive(Default)]
pub struct Observers {
    pids: Vec<Pid>,
    pub dismissed: bool,
}

fn key(name: Name) -> ProcessKey {
    ProcessKey(name.to_string().into())
}

impl World<'_> {
    pub(super) fn proof(&self, name: Name) -> Option<Proof> {
        let node = &self.scenario.nodes[name.node];
        let main = node.witness_of.unwrap_or(name.node);
        let pod = self.scenario.nodes[main].pod?;
        let site = Site {
            host: format!("host-{}", pod.host).into(),
            boot_id: format!("boot-{}", pod.boot).into(),
            netns_cookie: u64::from(pod.netns) + (self.hosts[main].pods << 8),
        };
        let init = Init { inode: 1, is_holder: node.container == Container::Own };
        Some(Proof {
            site,
            process: key(name),
            init: (node.container != Container::NotShown).then_some(init),
        })
    }

    pub(super) fn is_bound(&self, asker: Pid, key: &ProcessKey) -> bool {
        self.owner(asker, key).is_some()
    }

    /// The kernel knows only the sockets of the asker's own boot and network namespace.
    fn owner(&self, asker: Pid, key: &ProcessKey) -> Option<Pid> {
        let place = |proof: &Proof| (proof.site.boot_id.clone(), proof.site.netns_cookie);
        let here = self.processes[asker].socket.as_ref().map(place);
        let is_it = |socket: &Proof| socket.process == *key && Some(place(socket)) == here;
        self.processes.iter().position(|process| process.socket.as_ref().is_some_and(is_it))
    }

    pub(super) fn observe(&mut self, asker: Pid, key: ProcessKey) {
        let sighting = match self.owner(asker, &key).filter(|pid| self.processes[*pid].is_alive()) {
            Some(pid) => {
                self.processes[pid].observers.pids.push(asker);
                Sighting::Running
            }
            None => Sighting::Lost("refused".into()),
        };
        self.agenda.add(self.now(), Event::Tell(asker, Input::Container(key, sighting), None));
    }

    pub(super) fn end_container(&mut self, pid: Pid) {
        if self.node(pid).container != Container::Shared {
            self.report_end(pid);
        }
    }

    pub(super) fn report_end(&mut self, pid: Pid) {
        let (now, process) = (self.now(), &mut self.processes[pid]);
        let sighting =
            if process.observers.dismissed { Sighting::Lost("dismissed".into()) } else { Sighting::Gone };
        for observer in process.observers.pids.drain(..) {
            let input = Input::Container(key(process.name), sighting.clone());
            self.agenda.add(now, Event::Tell(observer, input, None));
        }
    }
}
