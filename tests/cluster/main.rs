//! The library on a real API server.

mod contract;
mod real_server;
