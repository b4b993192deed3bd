//! The installed package under real systemd. `cargo xtask vm` runs this in a guest.

mod faults;
mod host;
mod lifecycle;
mod logins;
mod users;
