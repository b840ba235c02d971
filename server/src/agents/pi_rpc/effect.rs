//! What a call of OMP or pi would do, for the rules of a thread. No I/O.

use std::path::{Path, PathBuf};

use omp_acp_policy::approval::{Ruling, UserRules};
use omp_acp_policy::permission::Effect;
use serde::Deserialize;
use serde_json::Value;

use super::gate::Tools;
use super::targets::{self, Target};
use super::tools::Arguments;
use crate::contract::{ToolCall, ToolKind};

/// What these tools run or change depends on their arguments, so no rule may allow one as a whole.
const WITHOUT_RULE: &[&str] = &[
    "browser",
    "computer",
    "debug",
    "eval",
    "glob",
    "grep",
    "hub",
    "learn",
    "lsp",
    "manage_skill",
    "read",
    "resolve",
    "ssh",
];
/// Any other argument, such as `env`, changes what a command line means.
const COMMAND_ARGUMENTS: &[&str] = &["command", "cwd", "timeout", "async", "notify", "pty", "i"];

/// What OMP's settings say about one call.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rulings {
    /// Here `only_reads` is how OMP classes the call. It counts only if our own table agrees.
    #[serde(flatten)]
    omps: UserRules,
    /// Whether one of the user's rules names the call.
    has_rule: bool,
}

/// `rulings` is `None` for an agent that has no rules of its own.
pub fn user_rules(only_reads: bool, rulings: Option<Rulings>) -> UserRules {
    let Some(Rulings { omps, has_rule }) = rulings else {
        return if only_reads {
            UserRules::READS
        } else {
            UserRules::UNASKED
        };
    };
    let only_reads = only_reads && omps.only_reads;
    let by_rules = if has_rule || only_reads {
        omps.by_rules
    } else {
        Ruling::Prompt
    };
    UserRules {
        only_reads,
        by_rules,
        by_settings: omps.by_settings,
    }
}

/// What a `write` or an `edit` names. `previewed` are the paths that the agent's own preview has found.
pub fn targets(call: &ToolCall, previewed: &[String], tools: &Tools, cwd: &Path, home: &Path) -> Vec<Target> {
    if !["write", "write local://", "edit"].contains(&call.name.as_str()) {
        return Vec::new();
    }
    let given = Arguments::of(&call.input);
    let mut named = if call.name == "edit" {
        targets::in_patch(&given.input)
    } else {
        Vec::new()
    };
    named.extend(call.input["path"].as_str());
    named.extend(previewed.iter().map(String::as_str));
    let mut found = Vec::new();
    for target in named.into_iter().map(|text| Target::of(text, tools.writing, cwd, home)) {
        if !found.contains(&target) {
            found.push(target);
        }
    }
    found
}

/// `targets` is `None` where the call may change more than it names.
pub fn only_reads(call: &ToolCall, own_input: &Value, targets: Option<&[Target]>, tools: &Tools) -> bool {
    match targets {
        Some(targets) if !targets.is_empty() => targets.iter().all(|target| *target == Target::Note),
        _ => (tools.only_reads)(&call.name, own_input),
    }
}

/// The files that the call changes, if each of its targets has one reading.
pub fn plain_files(targets: &[Target]) -> Option<Vec<PathBuf>> {
    let mut files = Vec::new();
    for target in targets {
        match target {
            Target::Plain(path) => files.push(path.clone()),
            Target::Note => {}
            Target::Odd(_) | Target::Address => return None,
        }
    }
    Some(files)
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
    let mut given = call.input.as_object()?.iter().filter(|(_, value)| !value.is_null());
    if !given.all(|(name, _)| COMMAND_ARGUMENTS.contains(&name.as_str())) {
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
    use crate::agents::omp::grammar::TOOLS;
    use crate::agents::pi_rpc::tools;

    #[test]
    fn a_command_that_notifies_is_the_same_command_and_one_with_its_own_environment_is_not() {
        let cwd = Path::new("/project");
        let effect = |input| of(&tools::call("id", "bash", input, cwd), cwd, Vec::new());
        assert!(matches!(
            effect(json!({"command": "make", "notify": true})),
            Effect::Command { .. }
        ));
        assert!(matches!(
            effect(json!({"command": "make", "env": {"A": "1"}})),
            Effect::Unknown
        ));
    }

    #[test]
    fn only_what_is_in_our_table_only_reads() {
        let reads = |tool: &str, input: Value| {
            let call = tools::call("id", tool, input.clone(), Path::new("/p"));
            only_reads(&call, &tools::own_input(tool, &input), None, &TOOLS)
        };
        let device = |name: &str, input: serde_json::Value| {
            reads(
                "write",
                json!({"path": format!("xd://{name}"), "content": input.to_string()}),
            )
        };
        assert!(reads("read", json!({"path": "https://example.org/?q=x"})));
        assert!(device("lsp", json!({"action": "diagnostics", "file": "src/*.rs"})));
        assert!(reads("hub", json!({"op": "send", "to": "Helper"})));

        assert!(!reads("read", json!({"path": "SSH://host/x"})));
        assert!(!reads("read", json!({"path": "a", "run": true})));
        assert!(!reads("hub", json!({"op": "send", "name": "server", "to": "Helper"})));
        let disguised =
            json!({"action": "diagnostics", "file": "*", "path": "xd://", "content": r#"{"action": "status"}"#});
        assert!(!reads("lsp", disguised));
        assert!(!reads("new_tool", json!({})));
        for file in [json!("*"), json!(" * "), json!(null)] {
            assert!(!device("lsp", json!({"action": "diagnostics", "file": file})));
        }
        assert!(!device(
            "lsp",
            json!({"action": "request", "query": "workspace/executeCommand"})
        ));
        assert!(!device("ast_edit", json!({"paths": ["skill://mine/run.js"]})));
        assert!(!device("resolve", json!("apply")));
    }
}
