//! The binary's commands as their users run them, on a real API server.

mod bench;
mod check;
mod connections;
mod fence;
mod fenced;
mod health;
mod holder_patterns;
mod input;
mod killing;
mod kubeconfig;
mod packaging;
mod program;
mod release_after;
mod release_timeout;
mod run;
mod run_log;
mod run_probes;
mod run_processes;
mod status;
mod status_history;
mod step_down;
mod stop_signals;
mod support;
mod variables;
mod wait;
mod warm;
