//! Running the application's work, term after term.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;

use crate::{
    BoxError, Error, Leadership, Reason, Term,
    error::{panic_message, with_causes},
    journal::{Entry, Journal},
    machine::Input,
};

/// What leader work can return: `()`, or a `Result<(), E>`.
pub trait WorkResult: sealed::Sealed {}

impl<T: sealed::Sealed> WorkResult for T {}

mod sealed {
    use crate::BoxError;

    pub trait Sealed {
        fn into_result(self) -> Result<(), BoxError>;
    }

    impl Sealed for () {
        fn into_result(self) -> Result<(), BoxError> {
            Ok(())
        }
    }

    impl<E: Into<BoxError>> Sealed for Result<(), E> {
        fn into_result(self) -> Result<(), BoxError> {
            self.map_err(Into::into)
        }
    }
}

pub(super) type OnFailure = Box<dyn FnMut(&Error) + Send>;

/// Returns when the election is ending, with the failure that ends it, if one does.
pub(super) async fn work_while_leading<Fut>(
    leadership: Leadership,
    journal: &Journal,
    mut on_failure: Option<OnFailure>,
    mut work: impl FnMut(Term) -> Fut,
) -> Result<(), Error>
where
    Fut: Future<Output: WorkResult>,
{
    let board = &leadership.board;
    while let Some(term) = leadership.term().await {
        let attempt = async { sealed::Sealed::into_result(work(term.clone()).await) };
        let error = match AssertUnwindSafe(term.cancel_on_loss(attempt)).catch_unwind().await {
            Ok(Some(Ok(()))) if term.end_reason().is_none() => {
                board.terminate(Reason::WorkFinished);
                term.gate().stop(Reason::WorkFinished);
                break;
            }
            Ok(None | Some(Ok(()))) => continue,
            Ok(Some(Err::<_, BoxError>(error))) => Error::Work(error),
            Err(payload) => Error::Panicked(panic_message(payload.as_ref())),
        };
        journal.record(Entry::Warning(Reason::WorkFailed, with_causes(&error).escape_debug().to_string()));
        match on_failure {
            Some(_) => board.input(Input::End(Reason::WorkFailed)),
            None => board.terminate(Reason::WorkFailed),
        }
        // The driver will say the same in a moment. Until then, nothing new may enter.
        term.gate().stop(Reason::WorkFailed);
        drop(term);
        match &mut on_failure {
            Some(report) => report(&error),
            None => return Err(error),
        }
    }
    Ok(())
}
