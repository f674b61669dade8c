//! Running the application's work, term after term.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;

use crate::{BoxError, Error, Leadership, Reason, Term, error::panic_message, setbacks::Setbacks};

/// What leader work can return: `()`, or a `Result<(), E>`.
pub trait WorkResult: sealed::Sealed {}

impl WorkResult for () {}

impl<E: Into<BoxError>> WorkResult for Result<(), E> {}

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

/// Returns when the election is ending.
pub(super) async fn work_while_leading<Fut>(
    leadership: Leadership,
    setbacks: &Setbacks,
    mut work: impl FnMut(Term) -> Fut,
) where
    Fut: Future<Output: WorkResult>,
{
    while let Some(term) = leadership.term().await {
        let attempt = async { sealed::Sealed::into_result(work(term.clone()).await) };
        let error = match AssertUnwindSafe(term.cancel_on_loss(attempt)).catch_unwind().await {
            Ok(Some(Ok(()))) if term.end_reason().is_none() => {
                leadership.board.terminate(Reason::WorkFinished);
                return term.gate().stop(Reason::WorkFinished);
            }
            Ok(None | Some(Ok(()))) => continue,
            Ok(Some(Err::<_, BoxError>(error))) => Error::Work(error),
            Err(payload) => Error::Panicked(panic_message(payload.as_ref())),
        };
        setbacks.fail(term, error);
    }
}
