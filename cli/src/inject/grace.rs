//! Timeouts that fit the pod's grace period.

use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::Value;

use super::{
    args::BothFlags,
    json::{items, whole},
    pod::PodTemplate,
    wrapper::Wrapper,
};

const DEFAULT_GRACE_SECONDS: u64 = 30;
/// The part of the grace period that is kept from the drain, so that a release on a slow API server fits.
const RELEASE_SECONDS: u64 = 3;
const USUAL_STOP_SECONDS: u64 = 1;

pub fn fit(pod: &PodTemplate, wrapper: &mut Wrapper, flags: &BothFlags) -> anyhow::Result<()> {
    let grace = match &pod.spec()["terminationGracePeriodSeconds"] {
        Value::Null => DEFAULT_GRACE_SECONDS,
        seconds => whole(seconds).context("its terminationGracePeriodSeconds is not a number of seconds")?,
    };
    let counted = hook_seconds(&pod.container()["lifecycle"]["preStop"]);
    if counted.is_none() && (flags.drain_timeout.is_none() || flags.release_timeout.is_none()) {
        tracing::warn!(
            reason = "prestop_not_counted",
            "cannot tell how long the preStop hook takes; pass a --drain-timeout and a --release-timeout that leave it its time"
        );
    }
    let hook = counted.unwrap_or(0);
    let left = grace.saturating_sub(hook).min(u32::MAX.into());
    let spent =
        if hook == 0 { String::new() } else { format!(", of which the preStop hook sleeps {hook}s,") };
    ensure!(
        left > RELEASE_SECONDS,
        "a grace period of {grace}s{spent} leaves no time to stop and release; raise terminationGracePeriodSeconds to at least {}",
        hook.saturating_add(RELEASE_SECONDS + USUAL_STOP_SECONDS)
    );
    for (flag, asked, seconds) in [
        ("drain-timeout", &flags.drain_timeout, left - RELEASE_SECONDS),
        ("release-timeout", &flags.release_timeout, left - USUAL_STOP_SECONDS),
    ] {
        let fits = wrapper.duration(flag).is_some_and(|chosen| chosen <= Duration::from_secs(seconds));
        ensure!(
            fits || asked.is_none(),
            "a grace period of {grace}s{spent} allows a --{flag} of {seconds}s; raise terminationGracePeriodSeconds"
        );
        // A flag is our own from an earlier run, unless the warning above has had it lowered.
        let is_stale = asked.is_none() && counted.is_some() && wrapper.flag(flag).is_some();
        if !fits || is_stale {
            wrapper.set(flag, &format!("{seconds}s"));
        }
    }
    Ok(())
}

/// How long a preStop hook takes. That is known only for no hook, and for one that does nothing but sleep.
fn hook_seconds(hook: &Value) -> Option<u64> {
    if hook.is_null() {
        return Some(0);
    }
    let command = items(&hook["exec"]["command"]).iter().filter_map(Value::as_str);
    let words = Vec::from_iter(command.flat_map(str::split_whitespace));
    match words.as_slice() {
        [sleep, time] | [_, "-c", sleep, time] if sleep.rsplit('/').next() == Some("sleep") => {
            let time = crate::duration::parse(time).or_else(|_| crate::duration::parse(&format!("{time}s")));
            Some(time.ok()?.as_secs_f64().ceil() as u64)
        }
        _ => whole(&hook["sleep"]["seconds"]),
    }
}
