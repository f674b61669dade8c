//! A leader behind the policy of `kube-handover fence`: it waits to be admitted, and says if it is not.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::{
    runtime::Handle,
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{Lease, Snapshot};
use crate::{
    ConfigError, Hook, Reason, Term,
    api::{
        LeaseApi,
        admission::{Lockout, Objection},
    },
    candidate::{Commons, Undividable},
    proto::{Failure, Identity},
    telemetry::Telemetry,
    term::TermPhase,
};

/// The policy usually sees a new holder within milliseconds.
const LONGEST_LAG: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_SILENCE: Duration = Duration::from_secs(3);
/// A standby that has found no fence asks again after this long.
const LOOK_PERIOD: Duration = Duration::from_secs(120);

/// How it is known that a fence covers the candidate.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cover {
    Declared,
    /// The work may well do without the API server, so being locked out does not fail it.
    Found,
}

/// Holds each term's work back until the fence admits it.
pub(super) struct Gate {
    api: LeaseApi,
    /// Ends once a fence is found. `None` if one is declared.
    search: Option<AbortOnDropHandle<()>>,
}

impl Gate {
    pub fn declared(api: LeaseApi) -> Self {
        Self { api, search: None }
    }

    /// It costs a handover nothing, until the candidate has found a fence while it stood by.
    pub fn sought(api: LeaseApi, lease: &Lease) -> Self {
        // One that only warns is about to be enforced.
        let search = tokio::spawn(find(api.clone(), lease.snapshot.subscribe(), |_| true));
        Self { api, search: Some(AbortOnDropHandle::new(search)) }
    }

    /// For a sharded replica, which a fence would lock out: it ends the election if it finds one.
    pub fn refused(api: LeaseApi, lease: &Lease, commons: Arc<Commons>) -> Self {
        let search = find(api.clone(), lease.snapshot.subscribe(), |objection| objection.enforced);
        let refuse = move |()| commons.shutdown.fail(ConfigError::from(Undividable::Fence).into());
        Self { api, search: Some(AbortOnDropHandle::new(tokio::spawn(search.map(refuse)))) }
    }

    /// The hook asks from the caller's runtime, the elector's, whose connection is warm from winning the Lease.
    pub fn hook(&self) -> Option<Hook> {
        let cover = match &self.search {
            None => Cover::Declared,
            Some(search) => search.is_finished().then_some(Cover::Found)?,
        };
        let (api, elector) = (self.api.clone(), Handle::current());
        // The wait has limits of its own, and they name the cause.
        Some(Hook::before_work("fence", Duration::MAX, move |term| {
            let waiting = AbortOnDropHandle::new(elector.spawn(enter(api.clone(), term, cover)));
            async move { Ok(waiting.await??) }
        }))
    }
}

/// Resolves once this Lease's fence has an objection to a standby's write that `counts`.
async fn find(api: LeaseApi, mut snapshot: watch::Receiver<Snapshot>, counts: fn(&Objection) -> bool) {
    let mut pause = LONGEST_SILENCE;
    loop {
        let _ = snapshot.wait_for(|it| it.holder.is_some() && it.term().is_none() && !it.shutting_down).await;
        pause = match timeout(LONGEST_SILENCE, api.ask_fence()).await {
            Ok(Ok(Some(objection))) if objection.is_about(api.lease()) && counts(&objection) => return,
            Ok(Ok(_) | Err(Failure { reason: Reason::Forbidden, .. })) => LOOK_PERIOD,
            Ok(Err(_)) | Err(_) => LOOK_PERIOD.min(pause * 2),
        };
        sleep(pause).await;
    }
}

async fn enter(api: LeaseApi, term: Term, cover: Cover) -> Result<(), Lockout> {
    let state = term.state().clone();
    let (me, telemetry) = (state.candidate.identity.clone(), state.telemetry().clone());
    match lockout(&api, &me).await {
        Ok(None) => {}
        Ok(Some(lockout)) => {
            report(&telemetry, lockout);
            if cover == Cover::Declared {
                return Err(lockout);
            }
        }
        // The question only spares the work a refusal, which is not worth a term.
        Err(Failure { reason, message, .. }) => {
            let message = message.escape_debug();
            telemetry.warn(reason, format!("cannot ask the fence, so the work starts without: {message}"));
        }
    }
    // A fence is often enforced long after the term began.
    let period = state.candidate.settings.timings.lease_duration;
    let asking = async move {
        loop {
            sleep(period).await;
            if let Ok(Some(lockout)) = lockout(&api, &me).await {
                report(&telemetry, lockout);
            }
        }
    };
    tokio::spawn(async move { state.before(TermPhase::Draining, asking).await });
    Ok(())
}

/// Asks until a write is admitted, or it is clear that none will be.
async fn lockout(api: &LeaseApi, me: &Identity) -> Result<Option<Lockout>, Failure> {
    let (give_up, mut pause) = (Instant::now() + LONGEST_LAG, FIRST_PAUSE);
    let silent = |_| Failure::new(Reason::ApiError, &format!("no answer within {LONGEST_SILENCE:?}"));
    loop {
        let objection = timeout(LONGEST_SILENCE, api.ask_fence()).await.map_err(silent)??;
        match objection.filter(|objection| objection.enforced) {
            None => return Ok(None),
            Some(objection) if !objection.names_a_pod() => return Ok(Some(Lockout::NoPod)),
            Some(objection) if objection.saw(Some(me)) => return Ok(Some(Lockout::OtherName)),
            Some(_) if Instant::now() >= give_up => return Ok(Some(Lockout::StaleCopy)),
            Some(_) => sleep(pause.min(give_up - Instant::now())).await,
        }
        pause *= 2;
    }
}

fn report(telemetry: &Telemetry, lockout: Lockout) {
    telemetry.warn(Reason::FencedOut, format!("the fence refuses this leader's writes, because {lockout}"));
}
