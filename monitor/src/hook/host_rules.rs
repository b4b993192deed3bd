//! The refusals that the host policy asks for, whatever paths a call has: `require` and `handoff`.

use super::caller::Caller;
use super::refusal::Refusal;
use crate::config::HostConfig;
use crate::policies::Protection;
use crate::records::Layer;
use crate::sys::Instance;

/// For a call that may write, and hands work to these `services`.
pub(super) fn refusal(
    instance: &Instance,
    caller: &Caller,
    services: &[String],
) -> Option<Refusal> {
    let (unmet, refuses_handoffs) = match caller {
        Caller::InSession(_, sessions) => {
            sessions.first().map(|it| (it.unmet.clone(), it.refuses_handoffs))?
        }
        _ => {
            let host = HostConfig::load(instance).ok()?.policy;
            let has_daemon = matches!(caller, Caller::Outside(Some(_)));
            let protection =
                Protection { has_daemon, layers: vec![Layer::Gate], refuses_all: false };
            (host.unmet(&protection), host.refuses_handoffs())
        }
    };
    let (reason, advice) = match (unmet, services.first().filter(|_| refuses_handoffs)) {
        (Some(unmet), _) => (
            format!(
                "agentwatch: {unmet}, so every call that may write is refused. Tell the user, who can start the client with `agentwatch run`."
            ),
            "Start the client with `agentwatch run`; `agentwatch doctor` says what this machine lacks.",
        ),
        (_, Some(service)) => (
            format!(
                "agentwatch: this command hands work to {service}, where nothing follows it, and the host policy forbids that. Run the work directly, or ask the user to run it."
            ),
            "If you want that, run the command yourself.",
        ),
        _ => return None,
    };
    Some(Refusal { advice: Some(advice.into()), ..Refusal::because(reason) })
}
