//! Which shell's rules a command is read by.

/// The language of a shell. `sh` and its other relatives are read as bash.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Dialect {
    #[default]
    Bash,
    Zsh,
}

impl Dialect {
    /// That of a shell's name or path, or of the rest of a `#!` line.
    pub(crate) fn of(shell: &str) -> Self {
        let name = shell.rsplit(['/', ' ']).next().unwrap_or(shell);
        if name == "zsh" || name.starts_with("zsh-") { Self::Zsh } else { Self::Bash }
    }

    /// The likely dialect for a user with this `SHELL`, and the other if that is possible too. Some
    /// clients run bash for everyone, and some choose bash or zsh in place of a shell such as fish.
    pub(crate) fn guess(shell: Option<&str>) -> (Self, Option<Self>) {
        match shell {
            Some(shell) if Self::of(shell) == Self::Zsh => (Self::Zsh, Some(Self::Bash)),
            Some(shell) if !matches!(shell.rsplit('/').next(), Some("bash" | "sh" | "")) => {
                (Self::Bash, Some(Self::Zsh))
            }
            _ => (Self::Bash, None),
        }
    }
}

/// Whether the dialects may differ on `command`. Reading it twice can mean reading a repository twice.
pub(crate) fn may_matter(command: &str) -> bool {
    command.contains(['$', '`', '*', '?', '[', '(', '{', '|', '<', '\\', '!', '='])
        || ["noglob", "nocorrect", "repeat", "print", "zmv", ">>&"]
            .iter()
            .any(|it| command.contains(it))
}
