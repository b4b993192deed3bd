//! What zsh does and bash does not. Where they differ only a little, the shared code asks `is_zsh`.

mod builtins;
mod glob;
mod parameter;
