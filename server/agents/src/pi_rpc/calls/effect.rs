//! What a call of OMP or pi would do, and what the user's settings say about it. No I/O.

use std::path::Path;

use omp_acp_policy::approval::{Ruling, UserRules};
use omp_acp_policy::permission::Effect;
use omp_acp_policy::shell;
use serde::Deserialize;

use super::Begin;
use crate::contract::{ToolCall, ToolKind};
use crate::pi_rpc::gate::{has_only, without_nulls};
use crate::pi_rpc::tools::Arguments;

/// What these tools run or change depends on their arguments, so no rule may allow one as a whole.
const WITHOUT_RULE: &[&str] = &[
    "ast_grep",
    "debug",
    "eval",
    "find",
    "glob",
    "grep",
    "learn",
    "lsp",
    "manage_skill",
    "read",
];
/// Any other argument, such as `env`, changes what a command line means.
const COMMAND_ARGUMENTS: &[&str] = &["command", "cwd", "timeout", "name", "ready", "notify", "pty", "i"];
/// They apply or drop an edit that was asked about when it was staged.
const STAGING_COMMANDS: &[&str] = &["resolve", "reject"];

/// What an agent's own table says of a call above read-only.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CallClass {
    /// It changes nothing of the user's and runs no program.
    Reads,
    /// It starts a program that runs what the project's settings name.
    ObeysProject {
        only_reads: bool,
    },
    /// It uses an address whose scheme is new to us. A rule may allow it by this name.
    Unknown(String),
    Acts,
}

/// What OMP's settings said about a call when the runtime started, and what OMP has made of them now.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ApprovalSettings {
    rule: Option<ApprovalRule>,
    #[serde(default)]
    has_patterns: bool,
    approval_mode: Option<String>,
    own_question: Option<OwnQuestion>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ApprovalRule {
    Allow,
    Prompt,
    Deny,
    /// OMP asks about this command whatever the rules allow, unless it approves everything.
    Critical,
}

/// OMP has wanted to ask about the call.
#[derive(Deserialize)]
struct OwnQuestion {
    /// `mode` for its blanket approval mode, and else what kind of rule.
    source: String,
    outcome: QuestionOutcome,
}

#[derive(PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
enum QuestionOutcome {
    /// The guard has left the question to us.
    PassedOn,
    /// Only the user could answer it, and has said yes.
    Confirmed,
}

impl ApprovalSettings {
    /// Whether patterns may allow the commands of a line one by one. A rule about the whole line goes before them.
    pub fn may_allow_parts(&self) -> bool {
        self.has_patterns && self.rule.is_none() && !self.asks_by_rule()
    }

    fn asks_by_rule(&self) -> bool {
        self.own_question.as_ref().is_some_and(|asked| asked.source != "mode")
    }

    fn is_confirmed(&self) -> bool {
        let outcome = self.own_question.as_ref().map(|asked| &asked.outcome);
        outcome == Some(&QuestionOutcome::Confirmed)
    }

    /// A subagent's own mode approves everything, so the user's is applied here.
    fn mode_approves(&self, tool: &str) -> bool {
        match self.approval_mode.as_deref() {
            Some("yolo") => true,
            Some("write") => ["write", "edit", "ast_edit"].contains(&tool) || tool.starts_with("mcp__"),
            _ => false,
        }
    }
}

/// `is_in_allowed_line`: the call is a command in a line that the user has just read and allowed.
pub fn user_rules(begin: &Begin, only_reads: bool, is_in_allowed_line: bool) -> UserRules {
    let only_reads = only_reads && !begin.has_secret;
    let Some(settings) = &begin.settings else {
        return if only_reads {
            UserRules::READS
        } else {
            UserRules::UNASKED
        };
    };
    let both = |ruling| UserRules {
        only_reads,
        by_rules: ruling,
        by_settings: ruling,
    };
    match settings.rule {
        Some(ApprovalRule::Deny) => return both(Ruling::Deny),
        _ if settings.is_confirmed() => return both(Ruling::Allow),
        Some(ApprovalRule::Prompt) => return both(Ruling::Prompt),
        _ if settings.asks_by_rule() => return both(Ruling::Prompt),
        _ if is_in_allowed_line => return both(Ruling::Allow),
        _ => {}
    }
    let is_allowed = only_reads || (settings.rule == Some(ApprovalRule::Allow) && !begin.has_secret);
    let mode_asks = match begin.subagent {
        Some(_) => !is_allowed && !settings.mode_approves(&begin.tool),
        None => settings.own_question.is_some(),
    };
    UserRules {
        only_reads,
        by_rules: if is_allowed { Ruling::Allow } else { Ruling::Prompt },
        by_settings: if mode_asks { Ruling::Prompt } else { Ruling::Allow },
    }
}

/// Whether neither the mode nor an "always" may stand in for a question about this call.
pub fn needs_own_answer(begin: &Begin) -> bool {
    let own_question = begin
        .settings
        .as_ref()
        .and_then(|settings| settings.own_question.as_ref());
    begin.has_secret || own_question.is_some_and(|asked| asked.source == "restriction")
}

/// Whether a line of `bash` only calls `tools`, each of which is then judged as a call of its own.
pub fn is_line_of_tools(call: &ToolCall, tools: Option<&[String]>) -> bool {
    let (Some(tools), Some(line)) = (tools, call.input["command"].as_str()) else {
        return false;
    };
    let is_tool = |name: &String| tools.contains(name) || STAGING_COMMANDS.contains(&name.as_str());
    let has_own_process = !call.input["name"].is_null() || call.input["pty"] == true;
    !has_own_process && shell::bare_programs(line).is_some_and(|programs| programs.iter().all(is_tool))
}

pub fn applies_staged_edit(call: &ToolCall) -> bool {
    let programs = call.input["command"].as_str().and_then(shell::bare_programs);
    programs.is_some_and(|programs| programs.iter().any(|program| program == "resolve"))
}

/// The effect of a call that is no `write` or `edit`.
/// `allowed` are the commands that the user's own patterns allow.
pub fn of(call: &ToolCall, cwd: &Path, allowed: Vec<String>) -> Effect {
    if call.name == "bash" {
        return command(call, cwd, allowed).unwrap_or(Effect::Unknown);
    }
    if WITHOUT_RULE.contains(&call.name.as_str()) || matches!(call.kind, ToolKind::Edit | ToolKind::Execute) {
        return Effect::Unknown;
    }
    Effect::Tool(call.name.clone())
}

fn command(call: &ToolCall, cwd: &Path, allowed: Vec<String>) -> Option<Effect> {
    if !has_only(&without_nulls(&call.input), COMMAND_ARGUMENTS) {
        return None;
    }
    let Arguments {
        command,
        cwd: elsewhere,
        ..
    } = Arguments::of(&call.input);
    let is_literal = elsewhere.chars().all(|c| c.is_alphanumeric() || "_./- ".contains(c));
    if !is_literal || elsewhere.trim() != elsewhere {
        return None;
    }
    Some(Effect::Command {
        line: command?,
        cwd: cwd.join(elsewhere),
        allowed,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::pi_rpc::tools;

    #[test]
    fn a_command_that_notifies_is_the_same_command_and_one_with_its_own_environment_is_not() {
        let cwd = Path::new("/project");
        let effect = |input| of(&tools::call("id", "bash", input, cwd), cwd, Vec::new());
        assert!(matches!(
            effect(json!({"command": "make", "notify": "error"})),
            Effect::Command { .. }
        ));
        assert!(matches!(
            effect(json!({"command": "make", "env": {"A": "1"}})),
            Effect::Unknown
        ));
    }

    #[test]
    fn a_line_only_calls_tools_if_it_names_nothing_else_and_writes_no_file() {
        let known = ["lsp".to_owned()];
        let only_calls_tools = |line: &str| {
            let call = tools::call("id", "bash", json!({"command": line}), Path::new("/project"));
            is_line_of_tools(&call, Some(&known))
        };
        assert!(only_calls_tools(r#"lsp -j '{"action": "status"}' && resolve "done""#));
        for line in ["lsp; rm a", "lsp > a", "lsp $(rm a)", "A=1 lsp", "report_issue a", ""] {
            assert!(!only_calls_tools(line), "{line}");
        }
    }
}
