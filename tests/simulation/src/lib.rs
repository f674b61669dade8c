//! Deterministic simulation of the election machine.
