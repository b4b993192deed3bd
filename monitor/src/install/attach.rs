//! The part of `init` and `uninit` that concerns attaching.

use std::path::PathBuf;

use anyhow::Result;

use super::launcher::script_attaches;
use super::{Edit, Plan, Site, managed_dir, switch};
use crate::clients::registration;
use crate::clients::{Adapter, SCRIPT_PATH};
use crate::sys::text;

impl Site {
    /// Whether the client's registration attaches, by itself or through the project's script.
    pub(super) fn attaches(&self, adapter: &Adapter) -> bool {
        let settings = text::read(&self.settings(adapter)).unwrap_or_default();
        registration::commands(&settings, adapter, true).iter().any(|command| match self {
            Self::Project(root) if command.contains(SCRIPT_PATH) => script_attaches(root),
            _ => registration::attaches(command),
        })
    }

    /// Turns the client's shared server off if `attach`, and otherwise takes that setting out. A
    /// server that works for several projects cannot be attached.
    pub(super) fn switch_server(
        &self,
        plan: &mut Plan,
        adapter: &Adapter,
        attach: bool,
    ) -> Result<()> {
        let Some(server) = &adapter.registration.shared_server else { return Ok(()) };
        let edit = Edit::of(self.client_dir(adapter).join(server.file))?;
        let before = edit.before.as_deref();
        if !attach {
            plan.add(Edit { after: before.and_then(|it| switch::take_out(it, server)), ..edit });
        } else if let Some(after) = switch::turn_off(before, server) {
            plan.add(Edit { after: Some(after), ..edit });
        } else {
            plan.notes.push(format!(
                "{}'s shared server cannot be attached: set `{} = false` under [{}] in {}.",
                adapter.title,
                server.key,
                server.table,
                edit.path.display()
            ));
        }
        Ok(())
    }

    fn client_dir(&self, adapter: &Adapter) -> PathBuf {
        match self {
            Self::Project(root) => root.join(adapter.paths.dir),
            Self::Host(root) => managed_dir(root, adapter),
        }
    }
}
