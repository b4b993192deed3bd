//! The PreToolUse hook: refuses a tool call that would visibly change a protected file.

pub mod shell;
