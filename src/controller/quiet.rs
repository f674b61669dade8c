//! Keeping kube's "reconciling object" spans out of a standby's traces, and nothing else.

use tracing::{
    Dispatch, Event, Metadata, Subscriber,
    level_filters::LevelFilter,
    span::{Attributes, Id, Record},
    subscriber::Interest,
};
use tracing_core::span::Current;

use crate::runtime::is_silent;

/// The application's subscriber without those spans. One that took nothing would also keep open spans from closing.
pub(super) struct Quiet(Option<Dispatch>);

impl Quiet {
    pub fn of_current() -> Self {
        let current = tracing::dispatcher::get_default(Dispatch::clone);
        Self((!is_silent(&current)).then(|| Dispatch::new(Filter(current))))
    }

    pub fn during<T>(&self, code: impl FnOnce() -> T) -> T {
        match &self.0 {
            Some(dispatch) => tracing::dispatcher::with_default(dispatch, code),
            None => code(),
        }
    }
}

struct Filter(Dispatch);

fn is_reconcile(metadata: &Metadata<'_>) -> bool {
    metadata.name() == "reconciling object" && metadata.target().starts_with("kube_runtime")
}

impl Subscriber for Filter {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if is_reconcile(metadata) { Interest::never() } else { self.0.register_callsite(metadata) }
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        !is_reconcile(metadata) && self.0.enabled(metadata)
    }

    /// The highest hint of all subscribers counts, and the application's gives its own.
    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::OFF)
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        self.0.new_span(span)
    }

    fn record(&self, span: &Id, values: &Record<'_>) {
        self.0.record(span, values);
    }

    fn record_follows_from(&self, span: &Id, follows: &Id) {
        self.0.record_follows_from(span, follows);
    }

    fn event(&self, event: &Event<'_>) {
        self.0.event(event);
    }

    fn enter(&self, span: &Id) {
        self.0.enter(span);
    }

    fn exit(&self, span: &Id) {
        self.0.exit(span);
    }

    fn clone_span(&self, span: &Id) -> Id {
        self.0.clone_span(span)
    }

    fn try_close(&self, span: Id) -> bool {
        self.0.try_close(span)
    }

    fn current_span(&self) -> Current {
        self.0.current_span()
    }
}
