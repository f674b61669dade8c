//! All that the builder of an [`Election`](crate::Election) has been told about its Leases and its terms.

use std::{sync::Mutex, time::Duration};

use kube::core::ObjectMeta;

use crate::{
    ConfigError, Error, Hook,
    error::Invalid,
    names::{LeaseName, check_metadata, check_text},
    proto::{Role, Timings, Trial},
    term::LastResort,
};

type OnFailure = Box<dyn FnMut(&Error) + Send>;

pub(crate) struct Settings {
    pub namespace: String,
    pub name: String,
    /// The identity's part before the random suffix, if it is not the pod's name.
    pub identity: Option<String>,
    pub enabled: bool,
    pub role: Role,
    pub timings: Timings,
    pub revision: Option<String>,
    pub trial: Option<Trial>,
    /// The work is a job, which waits its turn and does not step down for a trial.
    pub once: bool,
    pub metadata: ObjectMeta,
    pub events: bool,
    pub fenced: bool,
    pub service: Option<String>,
    pub crash_takeover: bool,

    pub hooks: Vec<Hook>,
    pub watchdog: Option<Duration>,
    /// Whether a term is starting until its work says that it is healthy.
    pub reports_health: bool,
    pub on_failure: Option<Mutex<OnFailure>>,
    pub last_resort: LastResort,
}

impl Settings {
    pub fn new(namespace: String, name: String) -> Self {
        Self {
            namespace,
            name,
            identity: None,
            enabled: true,
            role: Role::Candidate,
            timings: Timings::default(),
            revision: None,
            trial: None,
            once: false,
            metadata: ObjectMeta::default(),
            events: true,
            fenced: false,
            service: None,
            crash_takeover: false,
            hooks: Vec::new(),
            watchdog: None,
            reports_health: false,
            on_failure: None,
            last_resort: LastResort::abort_after(|| {}),
        }
    }

    pub fn validate(&self) -> Result<LeaseName, ConfigError> {
        let name = LeaseName::new(&self.namespace, &self.name)?;
        self.timings.validate().map_err(|error| ConfigError(Invalid::Timings(error)))?;
        self.identity.iter().try_for_each(|name| check_text("identity", name))?;
        self.revision.iter().try_for_each(|revision| check_text("revision", revision))?;
        self.trial.iter().try_for_each(|trial| check_text("template hash", &trial.revision))?;
        self.hooks.iter().try_for_each(Hook::validate)?;
        if self.watchdog.is_some_and(|limit| limit.is_zero()) {
            return Err(ConfigError(Invalid::NoTime("watchdog's limit".into())));
        }
        check_metadata(&self.metadata)?;
        Ok(name)
    }
}
