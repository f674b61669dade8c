//! What an election would hand to a reconciler or a hook, without the election.

use std::{sync::Arc, time::Duration};

use crate::{
    Ending, Reason, Term, Token,
    api::Upstream,
    proto::{Instant, Version},
    term::{Supervisor, TermState},
};

/// A term that never ends, with the token 1 and the identity `test`. Its [`Term::client`] sends through `client`.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// # let mock = kube_handover::testing::TestCluster::new().client();
/// let term = kube_handover::testing::term(mock);
/// assert!(term.is_valid());
/// # }
/// ```
pub fn term(client: kube::Client) -> Term {
    let (machine, _) = tokio::sync::mpsc::unbounded_channel();
    let supervisor = Supervisor::new(Upstream::through(client), Arc::default(), machine);
    let supervisor = Arc::new(Supervisor { identity: "test".into(), ..supervisor });
    let state = Arc::new(TermState::new(supervisor, Version(1), Instant(Duration::MAX), Duration::ZERO));
    Term::new(state.prepare().expect("a term without a deadline is valid"))
}

/// The token of this number.
pub const fn token(number: u64) -> Token {
    Token(number)
}

/// What a hook is told when the term of this token ends for this reason.
pub const fn ending(reason: Reason, token: Token) -> Ending {
    Ending { reason, token }
}
