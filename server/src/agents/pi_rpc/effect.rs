//! What a call of OMP or pi would do, for the rules of a thread.

use std::path::{Path, PathBuf};

use omp_acp_policy::permission::Effect;

use super::gate::Tools;
use super::path_readings::Reading;
use super::tools::Arguments;
use crate::agent::{ToolCall, ToolKind};

/// They run code that no rule could describe.
const INTERPRETERS: [&str; 6] = ["eval", "hub", "debug", "browser", "computer", "ssh"];
/// Any other argument, such as `env`, changes what a command line means.
const COMMAND_ARGUMENTS: [&str; 7] = ["command", "cwd", "timeout", "async", "notify", "pty", "i"];

/// `named` are the paths of a `write` or an `edit`, as the model wrote them. `None` if there may be more.
pub fn of(call: &ToolCall, named: Option<&[String]>, tools: &Tools, cwd: &Path, home: &Path) -> Effect {
    // The agent may take an argument in any of several ways, so each counts.
    let files = |argument: &str| -> Option<Vec<PathBuf>> {
        let readings = (tools.readings)(
            argument.strip_prefix('[').map_or(argument, |header| header.split('#').next().unwrap_or(header)),
            cwd,
            home,
        )
        .ok()?;
        readings.into_iter().map(|reading| if let Reading::File(path) = reading { Some(path) } else { None }).collect()
    };
    let known = || match (&*call.name, call.kind) {
        ("bash", _) => {
            let mut given = call.input.as_object()?.iter().filter(|(_, value)| !value.is_null());
            given.all(|(name, _)| COMMAND_ARGUMENTS.contains(&name.as_str())).then_some(())?;
            let Arguments { command, cwd: elsewhere, .. } = Arguments::of(&call.input);
            let is_literal =
                elsewhere.chars().all(|c| c.is_alphanumeric() || "_./- ".contains(c)) && elsewhere.trim() == elsewhere;
            Some(Effect::Command {
                line: command.filter(|_| is_literal)?,
                cwd: cwd.join(elsewhere),
                allowed: Vec::new(),
            })
        }
        ("write" | "edit", _) => {
            Some(Effect::Writes(named?.iter().map(|argument| files(argument)).collect::<Option<Vec<_>>>()?.concat()))
        }
        (name, kind) if INTERPRETERS.contains(&name) || matches!(kind, ToolKind::Edit | ToolKind::Execute) => None,
        (name, _) => Some(Effect::Tool(name.to_owned())),
    };
    known().unwrap_or(Effect::Unknown)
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
        let effect = |input| of(&tools::call("id", "bash", input, cwd), None, &TOOLS, cwd, Path::new("/home"));
        assert!(matches!(effect(json!({"command": "make", "notify": true})), Effect::Command { .. }));
        assert!(matches!(effect(json!({"command": "make", "env": {"A": "1"}})), Effect::Unknown));
    }
}
