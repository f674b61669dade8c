//! Releasing for a holder that the kernel shows to be dead.

use std::time::Duration;

use super::{
    head_start::HeadStart,
    step::{Step, doubled},
};
use crate::{
    Action, Ending, Identity, Instant, Mark, MarkState, Notice, ProcessKey, Proof, Reason, Record, Tenure,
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
    /// The holder that we have tried to release for, and when we last did.
    releasing: Option<(Identity, Instant)>,
}

impl Takeover {
    pub fn on_dead(&mut self, process: ProcessKey) {
        self.dead = Some(process);
    }

    /// Whether the holder is known to be dead. Asks the kernel, if it can know.
    pub fn is_due(&mut self, step: &mut Step, record: Option<&Record>, own: Option<&Proof>) -> bool {
        let Some(proof) = provable(record, own) else { return false };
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

    pub fn write(&mut self, step: &Step, base: &Record) -> Record {
        self.releasing = base.holder().cloned().zip(Some(step.now));
        let mark = base.current_mark().map(|mark| Mark {
            state: MarkState::Released,
            proof: None,
            ended_well: false,
            ending: Some(Ending::new(Reason::CrashTakeover, None)),
            ..mark.clone()
        });
        base.released(step.wall, mark)
    }

    /// Once the dead holder is off the Lease: until when we leave it to the others.
    pub fn on_record(
        &mut self,
        step: &mut Step,
        record: &Record,
        head_start: &mut HeadStart,
    ) -> Option<Instant> {
        let (holder, sent) = self.releasing.take_if(|(holder, _)| record.holder() != Some(holder))?;
        step.notice(Notice::ReleasedForDead(holder));
        let Tenure::Released(Some(mark)) = record.tenure() else { return None };
        self.crashes = mark.crashes.saturating_add(1);
        // A process that has only just started has nothing else to go by, and the reply may not be here yet.
        head_start.on_delay(step.now, step.now.since(sent));
        Some(step.now + doubled(FIRST_REST, mark.crashes, LONGEST_REST) + head_start.extension(step.now))
    }
}

/// The holder's proof, if it was made where ours was, so that our kernel can judge it.
pub(super) fn provable<'a>(record: Option<&'a Record>, own: Option<&Proof>) -> Option<&'a Proof> {
    let (own, held) = (own?, record.filter(|record| record.holder().is_some()));
    let proof = held.and_then(Record::current_mark)?.proof.as_ref()?;
    (proof.site == own.site && proof.process != own.process).then_some(proof)
}
