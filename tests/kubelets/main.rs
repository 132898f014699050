//! `cargo test --test kubelets`: the image and the shipped manifests, on real kubelets. It needs root.

#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod caps;
mod cluster;
mod drain;
mod failover;
mod gate;
mod getting_started;
mod reboot_units;
mod systemd;
mod uninstall;
mod volumes;
