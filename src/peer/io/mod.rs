//! The leader's loop, and the calls that it makes.
//!
//! `driver` steps the leader and hands each operation to `operations`. A query goes to the `reader`. An action passes
//! the `executor`'s last check, whose permit opens the `calls` that change something.

mod audit;
mod blockers;
mod budget_lane;
mod calls;
pub mod claims;
pub mod cordon;
mod driver;
mod eviction_queue;
mod evictions;
mod executor;
mod groups;
mod instances;
mod leases;
pub mod leftovers;
pub mod lists;
mod nodes;
mod operations;
pub mod pod_volumes;
pub mod probe;
pub mod reader;
mod replicas;
pub mod residents;
pub mod term;
mod volumes;
pub mod workload;
