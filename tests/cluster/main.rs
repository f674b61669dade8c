//! The library on a real API server.

mod contract;
mod crowd;
mod failures;
mod fuzz;
mod handover;
mod hooks;
mod isolation;
mod leadership;
mod loss;
mod many_leases;
mod process;
mod real_server;
mod scene;
mod settings;
mod test_cluster;
