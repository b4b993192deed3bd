//! `agentwatch uninit`.

use std::process::ExitCode;

pub(crate) use super::registration::RegistrationArgs as Args;
use crate::clients;
use crate::hook::caller;
use crate::sys::Instance;

pub(crate) fn main(target: Args) -> anyhow::Result<ExitCode> {
    if !target.dry_run {
        caller::require_user(&Instance::from_env(), "uninit")?;
    }
    let clients =
        if target.client.is_empty() { clients::all().collect() } else { target.client.clone() };
    target.apply_plan(&target.site()?.uninit(&clients)?, "The hook is not registered here.")
}
