//! Releasing for a holder that the kernel shows to be dead.

use std::time::Duration;

use super::{
    MachineSettings, Role,
    container::Container,
    head_start::HeadStart,
    step::{Step, doubled},
    view::Seen,
};
use crate::{
    Action, Farewell, Identity, Instant, Mark, MarkState, Notice, ProcessKey, Proof, Reason, Record,
    Sighting, Tenure, WallTime,
};

const PROBE_PERIOD: Duration = Duration::from_millis(250);
/// The head start that healthy standbys get. It doubles with each crash in a row.
const FIRST_REST: Duration = Duration::from_millis(250);
const LONGEST_REST: Duration = Duration::from_secs(8);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Takeover {
    /// How many holders in a row have crashed here.
    pub crashes: u32,
    probe_at: Instant,
    dead: Option<ProcessKey>,
    container: Option<Container>,
    /// A holder of this site that we have seen alive, so that we are not its restart.
    contemporary: Option<Identity>,
    releasing: Option<Releasing>,
}

/// A release that we have tried for a dead holder.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Releasing {
    holder: Identity,
    /// The same in every attempt. It tells our release from another prover's.
    stamp: WallTime,
    last_sent: Instant,
}

impl Takeover {
    pub fn on_dead(&mut self, process: ProcessKey) {
        self.dead = Some(process);
    }

    pub fn on_sighting(&mut self, step: &mut Step, process: &ProcessKey, sighting: Sighting, role: Role) {
        let Some(container) = self.container.as_mut().filter(|container| container.is_of(process)) else {
            return;
        };
        if sighting == Sighting::Running {
            self.contemporary = Some(container.holder.clone());
        }
        container.on_sighting(step, sighting, role);
    }

    /// Whether the holder is known to be dead. Asks the kernel, if it can know.
    pub fn is_due(&mut self, step: &mut Step, record: Option<&Record>, settings: &MachineSettings) -> bool {
        let Some(proof) = provable(record, settings.proof.as_ref()) else { return false };
        let Some(holder) = record.and_then(Record::holder) else { return false };
        self.container.take_if(|container| !container.is_of(&proof.process));
        let container =
            self.container.get_or_insert_with(|| Container::observe(step, holder, proof, settings.role));
        if !container.leaves_it_to_the_socket(settings.role) {
            return false;
        }
        // The word of the container's end has come over a socket. This is the kernel's own, and cannot be forged.
        if self.dead.as_ref() == Some(&proof.process) {
            return true;
        }
        if step.reached(self.probe_at) {
            step.act(Action::Probe(proof.process.clone()));
            self.probe_at = step.now + PROBE_PERIOD;
            step.reached(self.probe_at);
        }
        false
    }

    /// A sidecar is told to stop as soon as its pod's last container is gone, which is when it has work to do.
    pub fn delays_the_exit(
        &self,
        step: &mut Step,
        record: Option<&Record>,
        settings: &MachineSettings,
    ) -> bool {
        let proof = provable(record, settings.proof.as_ref()).filter(|_| settings.role == Role::Witness);
        let container =
            self.container.as_ref().filter(|it| proof.is_some_and(|proof| it.is_of(&proof.process)));
        container
            .and_then(Container::gone_at)
            .is_some_and(|at| !step.reached(at + settings.timings.release_timeout))
    }

    pub fn write(&mut self, step: &Step, base: &Record) -> Record {
        let earlier = self.releasing.take().filter(|earlier| base.holder() == Some(&earlier.holder));
        let stamp = earlier.map_or(step.wall, |earlier| earlier.stamp);
        self.releasing =
            base.holder().cloned().map(|holder| Releasing { holder, stamp, last_sent: step.now });
        let mark = base.current_mark().map(|mark| Mark {
            state: MarkState::Released,
            proof: None,
            ended_well: false,
            ending: Some(Farewell::new(Reason::CrashTakeover, None)),
            ..mark.clone()
        });
        base.released(stamp, mark)
    }

    pub fn note_life(&mut self, before: &Seen, record: &Record, own: Option<&Proof>) {
        let written = *before != Seen::Nothing && before.record().is_none_or(|it| it.spec != record.spec);
        if written && provable(Some(record), own).is_some() {
            self.contemporary = record.holder().cloned();
        }
    }

    /// Once the dead holder is off the Lease: until when we leave it to the others.
    pub fn on_record(
        &mut self,
        step: &mut Step,
        record: &Record,
        head_start: &mut HeadStart,
    ) -> Option<Instant> {
        let Releasing { holder, stamp, last_sent } =
            self.releasing.take_if(|releasing| record.holder() != Some(&releasing.holder))?;
        let is_its_restart = self.contemporary.as_ref() != Some(&holder);
        let Tenure::Released(Some(mark)) = record.tenure() else {
            // Nothing shows whose release it was. Where several could prove the death, it is left unsaid.
            if is_its_restart {
                step.notice(Notice::ReleasedForDead(holder));
            }
            return None;
        };
        let ours = record.spec.renewed == Some(stamp.into());
        if ours {
            step.notice(Notice::ReleasedForDead(holder));
        }
        if !is_its_restart {
            // The socket alone leaves it open whether the rest of the container is still dying.
            let is_gone = self.container.as_ref().and_then(Container::gone_at).is_some();
            return (!is_gone).then(|| step.now + FIRST_REST);
        }
        self.crashes = mark.crashes.saturating_add(1);
        // A process that has only just started has nothing else to go by, and the reply may not be here yet.
        head_start.on_delay(step.now, step.now.since(last_sent));
        // Had we come a moment after another prover, we would not rest at all. So losing to one is no cause for more.
        let doublings = if ours { mark.crashes } else { 0 };
        Some(step.now + doubled(FIRST_REST, doublings, LONGEST_REST) + head_start.extension(step.now))
    }
}

/// The holder's proof, if it was made where ours was, so that our kernel can judge it.
pub(super) fn provable<'a>(record: Option<&'a Record>, own: Option<&Proof>) -> Option<&'a Proof> {
    let (own, held) = (own?, record.filter(|record| record.holder().is_some()));
    let proof = held.and_then(Record::current_mark)?.proof.as_ref()?;
    (proof.site == own.site && proof.process != own.process).then_some(proof)
}
