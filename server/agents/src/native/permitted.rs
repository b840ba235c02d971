//! What the user's yes to one of the agent's calls covers, of all that the agent then asks of the editor.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use agent_client_protocol::v1::schema as wire;

/// Each part of it is used once.
#[derive(Clone, PartialEq, Eq)]
pub enum Permitted {
    /// A write to this file.
    Write(PathBuf),
    /// A write of a call that has named no file.
    AnyWrite,
    Command,
}

impl Permitted {
    /// For a call as the user is shown it.
    pub fn for_call(call: &wire::ToolCall, cwd: &Path) -> Vec<Self> {
        match call.kind {
            wire::ToolKind::Edit => Self::for_edit(call, cwd),
            wire::ToolKind::Execute => vec![Self::Command],
            _ => Vec::new(),
        }
    }

    fn for_edit(call: &wire::ToolCall, cwd: &Path) -> Vec<Self> {
        let mut named = BTreeSet::new();
        for location in &call.locations {
            named.insert(cwd.join(&location.path));
        }
        for item in &call.content {
            if let wire::ToolCallContent::Diff(diff) = item {
                named.insert(cwd.join(&diff.path));
            }
        }
        if named.is_empty() {
            return vec![Self::AnyWrite];
        }
        named.into_iter().map(Self::Write).collect()
    }
}
