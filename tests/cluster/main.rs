//! The library on a real API server.

mod backups;
mod continuity;
mod contract;
mod failures;
mod fuzz;
mod handover;
mod hooks;
mod isolation;
mod leadership;
mod loss;
mod process;
mod real_server;
mod settings;
mod test_cluster;
