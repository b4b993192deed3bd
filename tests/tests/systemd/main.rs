//! The installed package under real systemd. `cargo xtask vm` runs this in a guest.

mod faults;
mod handoffs;
mod host;
mod lifecycle;
mod logins;
mod long;
mod memory;
mod pressure;
mod units;
mod users;
