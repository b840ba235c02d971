//! What leaves nothing in a runtime that the thread's file lacks. Anything else may: a variable, a shell, a server's session.

use omp_acp_agents::contract::{Catalog, Prompt, Proposal};
use omp_acp_policy::commands;
use omp_acp_policy::permission::Effect;

const WRITING_TOOLS: &[&str] = &["edit", "write", "write local://"];

pub fn call_leaves_nothing(proposal: &Proposal) -> bool {
    let only_writes =
        matches!(proposal.effect, Effect::Writes(_)) || WRITING_TOOLS.contains(&proposal.call.name.as_str());
    proposal.user_rules.only_reads || only_writes
}

/// True for plain text, and for the commands that a read-only thread may use.
pub fn prompt_leaves_nothing(prompt: &Prompt, catalog: &Catalog) -> bool {
    let mut known = Vec::new();
    for command in &catalog.commands {
        known.extend(command.all_names().map(|name| (name, command.harmless)));
    }
    commands::admit(prompt.typed(), known).is_ok()
}
