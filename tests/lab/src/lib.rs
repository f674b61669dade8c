//! Support for the tests and benchmarks.
