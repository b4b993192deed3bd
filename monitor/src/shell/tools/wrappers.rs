//! Programs that run another command: shells, `env`, `sudo`, `xargs` and their kind.

use crate::shell::dialect::Dialect;
use crate::shell::interpret::{Shell, Status};
use crate::shell::options::ToolOptions;
use crate::shell::quoting::quote;
use crate::shell::text::{UNKNOWN, is_among, is_known};

/// How one program takes its command. Each string is a blank-separated list.
struct Wrapper {
    names: &'static str,
    /// The options that take a value, beside `directory`, `script` and `output`.
    valued: &'static str,
    /// How many operands come before the command.
    skip: usize,
    /// The options that name the command's working directory.
    directory: &'static str,
    /// The options whose value is a shell command.
    script: &'static str,
    /// The options that name a file which it writes itself.
    output: &'static str,
    /// The options with which it runs nothing.
    no_command: &'static str,
    /// The subcommands that run a command, if it has others.
    subcommands: &'static str,
}

const PLAIN: Wrapper = Wrapper {
    names: "",
    valued: "",
    skip: 0,
    directory: "",
    script: "",
    output: "",
    no_command: "",
    subcommands: "",
};

#[rustfmt::skip]
const WRAPPERS: &[Wrapper] = &[
    Wrapper { names: "nohup setsid busybox toybox unbuffer chronic eatmydata fakeroot", ..PLAIN },
    Wrapper { names: "exec", valued: "a", ..PLAIN },
    Wrapper { names: "env", valued: "u a unset argv0", directory: "C chdir", script: "S split-string", ..PLAIN },
    Wrapper { names: "sudo doas", valued: "u g h p r t C T U user group host prompt", directory: "D chdir", no_command: "l v K list validate", ..PLAIN },
    Wrapper { names: "su runuser", valued: "u g s user group shell", script: "c command", ..PLAIN },
    Wrapper { names: "timeout", valued: "k s kill-after signal", skip: 1, ..PLAIN },
    Wrapper { names: "nice", valued: "n adjustment", ..PLAIN },
    Wrapper { names: "ionice", valued: "c n class classdata", no_command: "p P u", ..PLAIN },
    Wrapper { names: "chrt taskset", skip: 1, no_command: "p pid", ..PLAIN },
    Wrapper { names: "stdbuf", valued: "i o e input output error", ..PLAIN },
    Wrapper { names: "time", valued: "f format", output: "o output", ..PLAIN },
    Wrapper { names: "flock", valued: "w E timeout conflict-exit-code", skip: 1, script: "c command", ..PLAIN },
    Wrapper { names: "script", script: "c command", skip: 1, ..PLAIN },
    Wrapper { names: "strace ltrace", valued: "a e p s u E P", output: "o", ..PLAIN },
    Wrapper { names: "setpriv", valued: "reuid regid groups", ..PLAIN },
    Wrapper { names: "unshare", valued: "S G", directory: "w wd", ..PLAIN },
    Wrapper { names: "npx bunx uvx", valued: "p package from", script: "c call", ..PLAIN },
    Wrapper { names: "uv poetry pipenv", valued: "with python project", directory: "directory", subcommands: "run", ..PLAIN },
    Wrapper { names: "npm pnpm yarn bundle", subcommands: "exec dlx", ..PLAIN },
    Wrapper { names: "agentwatch", valued: "root allow mode events fail-on", subcommands: "run", ..PLAIN },
];

impl Shell<'_> {
    pub(super) fn wrapper(&mut self, name: &str, arguments: &[String]) -> Status {
        match name {
            "sh" | "bash" | "dash" | "zsh" | "ksh" | "ash" => self.shell(name, arguments),
            "xargs" => self.subshell(|shell| shell.xargs(arguments)),
            "watch" => {
                let script = ToolOptions::leading(arguments, "n interval").operands.join(" ");
                self.child_shell(Dialect::Bash, &script, &["sh".into()])
            }
            "command" | "builtin" => match ToolOptions::leading(arguments, "") {
                options if options.has("v V") => self.printer("type", &[]),
                options => self.run(&options.operands),
            },
            _ => match WRAPPERS.iter().find(|wrapper| is_among(name, wrapper.names)) {
                Some(wrapper) => self.subshell(|shell| shell.wrapped(name, wrapper, arguments)),
                None => self.mark_opaque(),
            },
        }
    }

    fn wrapped(&mut self, name: &str, wrapper: &Wrapper, mut arguments: &[String]) -> Status {
        if !wrapper.subcommands.is_empty() {
            match arguments.split_first() {
                Some((subcommand, rest)) if is_among(subcommand, wrapper.subcommands) => {
                    arguments = rest
                }
                _ if name == "agentwatch" => return self.printer(name, &[]),
                _ => return self.mark_opaque(),
            }
        }
        let valued = [wrapper.valued, wrapper.directory, wrapper.script, wrapper.output].join(" ");
        let options = ToolOptions::leading(arguments, &valued);
        if options.has(wrapper.no_command) {
            return self.printer(name, &[]);
        }
        if name == "env" && self.started.is_some() {
            if options.has("i ignore-environment") {
                self.clear_environment();
            }
            options.values("u unset").for_each(|name| self.set_values(name, Vec::new(), false));
        }
        let log = options.operands.first().map(String::as_str).filter(|_| name == "script");
        for output in options.values(wrapper.output).chain(log) {
            self.write(output);
        }
        options.values(wrapper.directory).for_each(|directory| self.enter(directory));
        let mut command = options.after(if name == "su" { 1 } else { wrapper.skip });
        // As in `flock FILE -c SCRIPT` and `su USER -c SCRIPT`.
        let later = ToolOptions::leading(command, wrapper.script);
        if let Some(script) = options.value(wrapper.script).or(later.value(wrapper.script)) {
            let rest = if name == "env" { command } else { &[] };
            return self.child_shell(
                Dialect::Bash,
                &format!("{script} \"$@\""),
                &[&["sh".into()], rest].concat(),
            );
        }
        while let Some((first, rest)) = command.split_first() {
            match first.split_once('=') {
                Some((name, value)) => self.set_values(name, vec![value.to_owned()], true),
                None if first == "-" => {}
                None => return self.run(command),
            }
            command = rest;
        }
        self.printer(name, &[])
    }

    fn shell(&mut self, name: &str, arguments: &[String]) -> Status {
        let options = ToolOptions::leading(arguments, "o O rcfile init-file");
        if options.has("n") {
            return None;
        }
        let named = |rest: &[String]| [&[name.to_owned()], rest].concat();
        let dialect = Dialect::of(name);
        let set = options.values("o").filter(|_| dialect == Dialect::Zsh);
        let prelude: String = set.map(|option| format!("setopt {}\n", quote(option))).collect();
        let follow = |shell: &mut Self, script: &str, arguments: &[String]| {
            shell.child_shell(dialect, &[&prelude, script].concat(), arguments)
        };
        match options.operands.split_first() {
            Some((script, [])) if options.has("c") => follow(self, script, &named(&[])),
            Some((script, rest)) if options.has("c") => follow(self, script, rest),
            Some((file, _)) if file != "-" && !options.has("s") => match self.script_in(file) {
                Some(script) => follow(self, &script, &options.operands),
                None => self.mark_opaque(),
            },
            _ => {
                let script = self.take_input();
                follow(self, &script, &named(&options.operands))
            }
        }
    }

    fn xargs(&mut self, arguments: &[String]) -> Status {
        let valued = "a d E I L n P s i? e? l? arg-file delimiter max-args max-procs max-chars";
        let options = ToolOptions::leading(arguments, valued);
        let command = if options.operands.is_empty() {
            vec!["echo".into()]
        } else {
            options.operands.clone()
        };
        let marker = options.has("I i replace").then(|| {
            options.value("I i replace").filter(|marker| !marker.is_empty()).unwrap_or("{}")
        });
        let input = self.read(options.value("a arg-file").unwrap_or("-"));
        let items: Vec<&str> = match options.value("d delimiter") {
            Some(delimiter) if delimiter.len() == 1 => input.split(delimiter).collect(),
            _ if marker.is_some() || options.has("0 d null delimiter") => input.lines().collect(),
            _ if input.contains(['\'', '"', '\\']) => vec![UNKNOWN],
            _ => input.split_whitespace().collect(),
        };
        let items: Vec<_> =
            items.into_iter().filter(|it| !it.is_empty()).map(str::to_owned).collect();
        if items.is_empty() && marker.is_none() && !options.has("r no-run-if-empty") {
            return self.run(&command);
        }
        let most = options.value("n max-args").and_then(|most| most.parse().ok());
        for batch in
            items.chunks(if marker.is_some() { 1 } else { most.unwrap_or(usize::MAX).max(1) })
        {
            if !self.spend_work(command.len()) {
                return self.mark_opaque();
            }
            match marker {
                Some(marker) => self.run_with(&command, marker, &batch[0]),
                None => self.run(&[&command, batch].concat()),
            };
        }
        None
    }

    /// Runs `command` with `item` in place of each `marker`.
    pub(super) fn run_with(&mut self, command: &[String], marker: &str, item: &str) -> Status {
        let item =
            if item.len() < libc::PATH_MAX as usize && is_known(marker) { item } else { UNKNOWN };
        let words: Vec<_> = command.iter().map(|word| word.replace(marker, item)).collect();
        self.spend_work(words.iter().map(|word| word.len() / 32).sum());
        self.subshell(|shell| shell.nested(|shell| shell.run(&words)))
    }
}
