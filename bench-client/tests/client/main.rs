//! Runs the `bench-client` binary against servers on loopback.

mod backends;
mod compare;
mod encoders;
mod engines;
mod files;
mod flags;
mod keeping;
mod lambda;
mod load;
mod released;
mod reports;
mod scripted;
mod support;
