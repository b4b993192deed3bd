//! `agentwatch uninit`.

use std::process::ExitCode;

pub use super::init::Target as Args;
use crate::gate::caller;
use crate::gate::client::ADAPTERS;
use crate::instance::Instance;

pub fn main(target: Args) -> anyhow::Result<ExitCode> {
    if !target.dry_run {
        caller::require_user(&Instance::from_env(), "uninit")?;
    }
    let clients = if target.client.is_empty() { &ADAPTERS[..] } else { &target.client };
    target.carry_out(&target.site()?.uninit(clients)?, "The hook is not registered here.")
}
