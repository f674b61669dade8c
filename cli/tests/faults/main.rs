//! `kube-handover run` under real faults: separate processes, a real API server behind a fault proxy,
//! and a file lock that lets the kernel judge overlap.

mod chaos;
mod client_go;
mod crash;
mod handover;
mod impostors;
mod loss;
mod permissions;
mod records;
mod successor;
mod survival;
mod tampering;
mod witness;
