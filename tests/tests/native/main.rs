//! The tests that run only on this machine: they need its tools, or do not depend on the kernel.

mod alert_rules;
mod attribution;
mod daemon_bad_input;
mod daemon_faults;
mod daemon_users;
mod export;
mod gate;
mod gate_clients;
mod gate_grants;
mod gate_session;
mod init;
mod init_attach;
mod layout;
mod ordinary_work;
mod packaging;
mod policy;
mod reading;
mod reconcile;
mod released;
mod report;
mod respond;
mod run_process;
mod socket;
mod status;
mod stop;
mod support;
