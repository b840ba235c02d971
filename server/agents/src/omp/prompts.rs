//! What is checked of a prompt before OMP gets it: its slash command, and the files that it mentions.

use omp_acp_base::disk::blocking;
use omp_acp_policy::commands;
use omp_acp_policy::permission::Effect;
use omp_acp_policy::refusal::Refusal;
use serde_json::Value;

use super::classes::{self, CommandClass};
use crate::contract::{Content, Origin, Prompt, Signal, ToolContent, ToolKind};
use crate::pi_rpc::messages::{self, PromptCommand};
use crate::pi_rpc::{RpcRuntime, mentions};

/// These change the directories of a thread.
const MOVING: &[&str] = &["move", "wt", "remove-dir"];

/// The prompt, with no mention that OMP must not read.
pub async fn command(runtime: &RpcRuntime, prompt: &Prompt) -> PromptCommand {
    let may_mention = |content: &Content| matches!(content, Content::Embedded { text, .. } if text.contains('@'));
    let mut command = if prompt.0.iter().any(may_mention) {
        messages::prompt(&without_attached_mentions(runtime, prompt.clone()).await)
    } else {
        messages::prompt(prompt)
    };
    if runtime.judge.gate().is_some() && command.message.contains('@') {
        let mut text = Value::String(command.message);
        mentions::drop_refused(runtime, &mut text, Vec::new()).await;
        command.message = text.as_str().unwrap_or_default().to_owned();
    }
    command
}

async fn without_attached_mentions(runtime: &RpcRuntime, mut prompt: Prompt) -> Prompt {
    let startup = runtime.startup();
    blocking(move |disk| {
        for content in &mut prompt.0 {
            if let Content::Embedded { text, .. } = content {
                *text = mentions::drop_all(text, &startup.confinement.cwd, &startup.confinement.home, disk);
            }
        }
        prompt
    })
    .await
}

/// Whether the text may go to OMP. If it is a command that is refused, the turn ends here.
pub async fn admit_command(runtime: &RpcRuntime, text: &str) -> bool {
    let context = &runtime.context;
    let catalog = context.catalog();
    if !context.admit_command(text) {
        return false;
    }
    let typed = commands::name(text).unwrap_or_default();
    let is_typed = |name: &str| name.eq_ignore_ascii_case(typed);
    let Some(command) = catalog.commands.iter().find(|known| known.all_names().any(is_typed)) else {
        return true;
    };
    let name = format!("/{}", command.name);
    let is_trusted = runtime.judge.trusts_project();
    let refuse = |refusal| {
        context.refuse_command(refusal, &command.name);
        false
    };
    match (command.origin, classes::of_command(&command.name)) {
        // The mode is the thread's, and the thread has a `/plan` of its own.
        (Origin::BuiltIn, _) if command.name == "plan" => refuse(Refusal::SlashCommand),
        (Origin::BuiltIn, _) if runtime.is_sandboxed() && MOVING.contains(&command.name.as_str()) => {
            refuse(Refusal::MoveInSandbox)
        }
        (Origin::BuiltIn | Origin::Code, CommandClass::ObeysProject) if !is_trusted => refuse(Refusal::Untrusted),
        // Such as `/loop 3 /review`.
        (Origin::BuiltIn, _) if !is_trusted && names_projects_command(text) => refuse(Refusal::Untrusted),
        (Origin::BuiltIn, CommandClass::Unknown) if !runtime.is_sandboxed() => {
            let title = format!("Run {name}, which is new in this OMP");
            let preview = vec![ToolContent::Output(text.to_owned())];
            let asked = context.approve_own(&name, ToolKind::Other, &title, preview, Effect::Tool(name.clone()));
            let is_allowed = asked.await.is_ok();
            if !is_allowed {
                context.signal(Signal::Ended);
            }
            is_allowed
        }
        _ => true,
    }
}

fn names_projects_command(text: &str) -> bool {
    let mut names = text.split_whitespace().filter_map(commands::name);
    names.any(|name| classes::of_command(&name.to_ascii_lowercase()) == CommandClass::ObeysProject)
}
