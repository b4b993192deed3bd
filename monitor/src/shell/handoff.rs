//! The commands that have a service do work, which then runs outside the session.

use super::options::ToolOptions;
use super::text::is_among;

const SYSTEMD_RUN_VALUED: &str = "H M u p E host machine unit property setenv uid gid nice description slice \
    service-type working-directory on-active on-boot on-startup on-unit-active on-unit-inactive on-calendar \
    timer-property path-property socket-property";
const DOCKER_VALUED: &str = "H c l f p host context log-level config url connection file project-name \
    project-directory profile env-file";
/// tmux's commands that run something, or type into what runs.
const TMUX_COMMANDS: &str = "new-session new new-window neww split-window splitw send-keys send run-shell run \
    respawn-pane respawnp respawn-window respawnw pipe-pane pipep display-popup popup if-shell if \
    paste-buffer pasteb source-file source save-buffer saveb";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Handoff {
    /// Its name in records.
    pub service: &'static str,
    /// The work can go on after the command has exited.
    pub is_detached: bool,
    /// tmux hands over only if a server is running outside the session already.
    pub server: Option<TmuxServer>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum TmuxServer {
    Default,
    Named(String),
    At(String),
}

impl Handoff {
    /// Whether the program `name` ever hands over.
    pub(crate) fn may_come_from(name: &str) -> bool {
        is_among(
            name,
            "systemd-run run0 systemctl docker docker-compose podman nerdctl at batch crontab tmux",
        )
    }

    pub(crate) fn of(name: &str, arguments: &[String]) -> Option<Self> {
        let to = |service, is_detached| Some(Self { service, is_detached, server: None });
        if !Self::may_come_from(name)
            || arguments.first().is_some_and(|it| is_among(it, "--help --version"))
        {
            return None;
        }
        match name {
            "systemd-run" => match ToolOptions::leading(arguments, SYSTEMD_RUN_VALUED) {
                // A scope's process is the command's own, and stays in the session.
                options if options.has("scope") => None,
                options => to("systemd", !options.has("wait t pty P pipe S shell")),
            },
            "run0" => to("systemd", false),
            "systemctl" => {
                let options = ToolOptions::parse(arguments, "H M host machine job-mode");
                let verb = options.operands.first()?;
                let starts = is_among(verb, "start restart reload try-restart reload-or-restart");
                to("systemd", true).filter(|_| starts || options.has("now"))
            }
            "at" | "batch" => {
                to("at", true).filter(|_| !ToolOptions::parse(arguments, "q f t").has("l r d c V"))
            }
            "crontab" => {
                to("cron", true).filter(|_| !ToolOptions::parse(arguments, "u").has("l r V"))
            }
            "tmux" => Self::of_tmux(arguments),
            _ => {
                let options = ToolOptions::leading(arguments, DOCKER_VALUED);
                // Podman's containers are its own children, unless it is told of a service.
                (name != "podman" || options.has("r remote url c connection")).then_some(())?;
                let (verb, rest) = docker_verb(&options.operands)?;
                let is_flag =
                    |it: &String| it.starts_with('-') && !it.starts_with("--") && it.contains('d');
                let detaches = rest
                    .iter()
                    .any(|it| is_flag(it) || it.starts_with("--detach") || it == "--wait");
                let service = if name == "podman" { "Podman" } else { "Docker" };
                match &*verb {
                    "run" | "exec" | "up" | "cp" => to(service, detaches),
                    "start" | "restart" | "unpause" => to(service, true),
                    _ => None,
                }
            }
        }
    }

    fn of_tmux(arguments: &[String]) -> Option<Self> {
        let options = ToolOptions::leading(arguments, "c f L S T");
        let mut commands = options.operands.split(|it| it == ";").map(<[String]>::first);
        commands
            .any(|command| command.is_none_or(|it| is_among(it, TMUX_COMMANDS)))
            .then_some(())?;
        let server = match (options.value("S"), options.value("L")) {
            _ if options.has("V") => return None,
            (Some(path), _) => TmuxServer::At(path.into()),
            (_, Some(name)) => TmuxServer::Named(name.into()),
            _ => TmuxServer::Default,
        };
        Some(Self { service: "tmux", is_detached: true, server: Some(server) })
    }
}

/// The subcommand, behind any `container` or `compose`, with its arguments.
fn docker_verb(operands: &[String]) -> Option<(String, Vec<String>)> {
    match operands.split_first()? {
        (group, rest) if is_among(group, "container compose") => {
            docker_verb(&ToolOptions::leading(rest, DOCKER_VALUED).operands)
        }
        (verb, rest) => Some((verb.clone(), rest.to_vec())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_commands_that_start_work_elsewhere_hand_over() {
        for (line, expected) in [
            ("systemd-run --user sh -c x", Some(("systemd", true))),
            ("systemd-run -p A=b --wait sh --scope", Some(("systemd", false))),
            ("systemd-run --user --scope make", None),
            ("systemctl --user start mine", Some(("systemd", true))),
            ("systemctl enable --now mine", Some(("systemd", true))),
            ("systemctl status start", None),
            ("docker run --rm -v /:/host alpine", Some(("Docker", false))),
            ("docker -H tcp://h container run -itd alpine", Some(("Docker", true))),
            ("docker compose -f c.yml up -d", Some(("Docker", true))),
            ("docker-compose up", Some(("Docker", false))),
            ("docker ps", None),
            ("docker build -t run .", None),
            ("podman run alpine", None),
            ("podman --remote exec c sh", Some(("Podman", false))),
            ("at -f job now", Some(("at", true))),
            ("at -l", None),
            ("crontab -", Some(("cron", true))),
            ("crontab -u me -l", None),
            ("tmux -L x send-keys -t 1 ls Enter", Some(("tmux", true))),
            ("tmux ls ; neww make", Some(("tmux", true))),
            ("tmux capture-pane -p", None),
            ("tmux -V", None),
            ("docker --version", None),
            ("make run", None),
        ] {
            let words = Vec::from_iter(line.split(' ').map(String::from));
            assert_eq!(
                Handoff::of(&words[0], &words[1..]).map(|it| (it.service, it.is_detached)),
                expected,
                "{line}"
            );
        }
    }
}
