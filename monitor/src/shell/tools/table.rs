//! Programs whose changes follow from their options alone.

use monitor_common::Effect;

use crate::shell::interpret::Shell;
use crate::shell::options::ToolOptions;
use crate::shell::text::{UNKNOWN, is_among};
use crate::shell::tree::PathKind;

/// What one program changes. Each string is a blank-separated list.
pub(crate) struct Tool {
    names: &'static str,
    /// The options that take a value, beside `outputs`.
    valued: &'static str,
    /// The options whose value is a file that it writes.
    outputs: &'static str,
    /// Which operands it changes.
    changes: std::ops::Range<usize>,
    effect: Effect,
    /// It changes its operands only with one of these options, if any are listed.
    only_with: &'static str,
    /// It changes no operand with one of these options.
    not_with: &'static str,
    /// It may also change files that it is not given.
    opaque: bool,
}

const ALL: std::ops::Range<usize> = 0..usize::MAX;
const AFTER_FIRST: std::ops::Range<usize> = 1..usize::MAX;

const FILTER: Tool = Tool {
    names: "",
    valued: "",
    outputs: "",
    changes: 0..0,
    effect: Effect::Content,
    only_with: "",
    not_with: "",
    opaque: false,
};
const WRITER: Tool = Tool { changes: ALL, ..FILTER };
const BUILDER: Tool = Tool { opaque: true, ..FILTER };
const FORMATTER: Tool = Tool { not_with: "check diff dry-run", opaque: true, ..WRITER };

#[rustfmt::skip]
const TOOLS: &[Tool] = &[
    Tool { names: "truncate", valued: "s r size reference", ..WRITER },
    Tool { names: "fallocate", valued: "l o length offset", ..WRITER },
    Tool { names: "shred", valued: "n s iterations size random-source", ..WRITER },
    Tool { names: "sponge", ..WRITER },
    Tool { names: "mkfifo", valued: "m mode", ..WRITER },
    Tool { names: "mknod", valued: "m mode", changes: 0..1, ..FILTER },
    Tool { names: "dos2unix unix2dos", valued: "c", not_with: "n newfile i info", ..WRITER },
    Tool { names: "setfacl", valued: "m M x X set modify remove", not_with: "test", effect: Effect::Metadata, ..WRITER },
    Tool { names: "setfattr", valued: "n v x name value remove", effect: Effect::Metadata, ..WRITER },
    Tool { names: "sort", valued: "k t S T key field-separator", outputs: "o output", ..FILTER },
    Tool { names: "shuf", valued: "n i", outputs: "o output", ..FILTER },
    Tool { names: "iconv", valued: "f t", outputs: "o output", ..FILTER },
    Tool { names: "tree", valued: "L I P", outputs: "o", ..FILTER },
    Tool { names: "uniq", valued: "f s w skip-fields skip-chars check-chars", changes: 1..2, ..FILTER },
    Tool { names: "xxd", valued: "c g l s o", changes: 1..2, ..FILTER },
    Tool { names: "split", valued: "a b C l n t", changes: 1..2, ..BUILDER },
    Tool { names: "zip", valued: "x i b P", changes: 0..1, not_with: "sf", ..BUILDER },
    Tool { names: "curl", valued: "A b C d D e E F H K m T u U w x X Y y z", outputs: "o output c cookie-jar dump-header", ..BUILDER },
    Tool { names: "wget", valued: "e i P t T U w", outputs: "O o a output-document output-file", ..BUILDER },
    Tool { names: "cc gcc g++ c++ clang clang++ rustc pandoc", valued: "I L l D W f m s x i p C", outputs: "o output", ..BUILDER },
    Tool { names: "yq", valued: "o p I", only_with: "i inplace in-place", changes: AFTER_FIRST, ..FORMATTER },
    Tool { names: "sd", valued: "f n", not_with: "p preview", changes: 2..usize::MAX, ..FILTER },
    Tool { names: "prettier", valued: "config ignore-path parser plugin", only_with: "w write", ..FORMATTER },
    Tool { names: "eslint", valued: "c config ignore-path", only_with: "fix", ..FORMATTER },
    Tool { names: "gofmt goimports shfmt", valued: "i r", only_with: "w write", ..FORMATTER },
    Tool { names: "clang-format autopep8 yapf", valued: "s style", only_with: "i in-place", ..FORMATTER },
    Tool { names: "black isort rustfmt", valued: "c l config config-path edition emit", not_with: "c check check-only diff emit", ..FORMATTER },
];

pub(crate) fn find(name: &str) -> Option<&'static Tool> {
    TOOLS.iter().find(|tool| is_among(name, tool.names))
}

impl Shell<'_> {
    pub(super) fn table_tool(&mut self, name: &str, tool: &Tool, arguments: &[String]) {
        let options = ToolOptions::parse(arguments, &[tool.valued, tool.outputs].join(" "));
        if self.is_output_used() {
            self.filter(name, &options);
        }
        for output in options.values(tool.outputs).filter(|name| *name != "-") {
            self.write(output);
        }
        let acts = (tool.only_with.is_empty() || options.has(tool.only_with))
            && !options.has(tool.not_with);
        let operands = options.operands.iter().take(tool.changes.end).skip(tool.changes.start);
        for name in operands.filter(|name| acts && *name != "-") {
            // A formatter's other operands are subcommands and globs of its own.
            if !tool.not_with.is_empty()
                && self.kind(name) == Some(PathKind::Missing)
                && tool.changes.end > 1
            {
                continue;
            } else if tool.effect == Effect::Metadata {
                self.change_metadata(name, true, options.has("R recursive"));
            } else {
                self.write(name);
            }
        }
        if tool.opaque {
            self.mark_opaque();
        }
    }

    /// `sort` and `uniq` pass on every line of their input, which may be a list of paths.
    fn filter(&mut self, name: &str, options: &ToolOptions) {
        let passes = is_among(name, "sort uniq") && options.operands.is_empty();
        let text =
            if passes && !options.has("c d o count") { self.take_input() } else { UNKNOWN.into() };
        self.print(&text);
    }
}
