//! The kernel's proof that a holder is dead: an abstract socket that only its death unbinds, and for those who run
//! beside it, the end of its container.

#[cfg(target_os = "linux")]
mod container;
#[cfg(target_os = "linux")]
mod linux;

#[cfg(all(target_os = "linux", feature = "unstable-internals"))]
pub use linux::alive_socket;
#[cfg(target_os = "linux")]
pub(crate) use {
    container::dismiss_witnesses,
    linux::{is_dead, observe, own_proof},
};

#[cfg(not(target_os = "linux"))]
pub(crate) use self::elsewhere::*;

#[cfg(not(target_os = "linux"))]
mod elsewhere {
    use crate::proto::{Init, ProcessKey, Proof, Role, Sighting};

    pub(crate) fn own_proof(_: Role) -> std::io::Result<Proof> {
        Err(std::io::Error::other("it needs Linux"))
    }

    pub(crate) fn is_dead(_: &ProcessKey) -> bool {
        false
    }

    pub(crate) async fn observe(_: ProcessKey, _: Init, report: impl Fn(Sighting)) {
        report(Sighting::Lost("it needs Linux".into()));
    }

    pub(crate) fn dismiss_witnesses() {}
}
