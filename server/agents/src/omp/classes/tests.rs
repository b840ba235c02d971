//! Holds our tables and overlays against the pinned OMP.

#![expect(clippy::disallowed_methods, reason = "a test serves no editor")]

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use serde::Deserialize;
use serde_json::json;

use super::*;
use crate::omp::launch::GUARD;

/// The tools that act with some arguments or with all. Each was read, and is asked about unless `by_tool` says otherwise.
const OTHER_TOOLS: &[&str] = &[
    "ast_edit",
    "ast_grep",
    "bash",
    "debug",
    "edit",
    "eval",
    "find",
    "github",
    "gitlab",
    "glob",
    "grep",
    "learn",
    "lsp",
    "manage_skill",
    "memory_edit",
    "read",
    "retain",
    "security_scan",
    "task",
    "video_read",
    "write",
];
/// These are in no list of OMP's own.
const SPECIAL_TOOLS: &[&str] = &["propose", "reject"];
const OUTER_SCHEMES: &[&str] = &["file", "http", "https"];
const BUNDLED_SCRIPTS: &[&str] = &["annotate", "autoresearch", "green", "review"];

const LIST: &str = r#"
const from = (path) => import(`@oh-my-pi/pi-coding-agent/${path}`);
const { BUILTIN_TOOL_NAMES, HIDDEN_TOOL_NAMES } = await from("tools/builtin-names");
const { createBuiltinHandlers } = await from("internal-urls/builtin-handlers");
const { BUILTIN_SLASH_COMMANDS_INTERNAL: commands } = await from("slash-commands/builtin-registry");
await from("config/all-settings");
const { all } = await from("config/registry");
console.log(JSON.stringify({
  tools: [...BUILTIN_TOOL_NAMES, ...HIDDEN_TOOL_NAMES],
  schemes: createBuiltinHandlers(() => []).map(({ scheme }) => scheme),
  commands: commands.filter(({ handle }) => handle).map(({ name }) => name),
  terminalCommands: commands.filter(({ handle }) => !handle).flatMap(({ name, aliases = [] }) => [name, ...aliases]),
  settings: Object.fromEntries(all().map(({ id, definition }) => [id, definition.values ?? null])),
}));
process.exit(0);
"#;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Surface {
    tools: BTreeSet<String>,
    schemes: BTreeSet<String>,
    commands: BTreeSet<String>,
    terminal_commands: BTreeSet<String>,
    /// By id, with the values of one that takes only some.
    settings: serde_json::Map<String, Value>,
}

fn pinned_surface() -> Surface {
    let install = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy/omp");
    let home = tempfile::tempdir().unwrap();
    let mut bun = Command::new(install.join("node_modules/.bin/bun"));
    bun.args(["-e", LIST]).current_dir(&install);
    let listed = bun.env_clear().env("HOME", home.path()).output();
    let listed = listed.expect("OMP is installed: use tests/run");
    assert!(listed.status.success(), "{}", String::from_utf8_lossy(&listed.stderr));
    serde_json::from_slice(&listed.stdout).unwrap()
}

fn set(lists: &[&[&str]]) -> BTreeSet<String> {
    lists.concat().into_iter().map(str::to_owned).collect()
}

/// Each setting in an overlay, by its id.
fn settings_in(prefix: &str, value: &Value) -> Vec<(String, Value)> {
    let Value::Object(fields) = value else {
        return vec![(prefix.trim_end_matches('.').to_owned(), value.clone())];
    };
    let of_field = |(name, field)| settings_in(&format!("{prefix}{name}."), field);
    fields.iter().flat_map(of_field).collect()
}

#[test]
fn every_name_of_the_pinned_omp_is_classed_and_every_key_of_ours_is_there() {
    let omp = pinned_surface();
    assert_eq!(set(&[HARMLESS_TOOLS, OTHER_TOOLS]), &omp.tools | &set(&[SPECIAL_TOOLS]));
    assert_eq!(
        set(&[READING_SCHEMES, RUNNING_SCHEMES, &[GIT_SCHEME]]),
        &omp.schemes | &set(&[OUTER_SCHEMES])
    );
    assert_eq!(
        set(&[PLAIN_COMMANDS, PROJECTS_COMMANDS, TOOLS.terminal_only]),
        &(&omp.commands | &omp.terminal_commands) | &set(&[BUNDLED_SCRIPTS])
    );

    let overlays = GUARD.iter().filter(|(name, _)| name.rsplit('.').next() == Some("yml"));
    for (name, text) in overlays {
        for (id, value) in settings_in("", &serde_yaml_ng::from_str(text).unwrap()) {
            let known = omp.settings.get(&id);
            let values = known.unwrap_or_else(|| panic!("{name}: OMP has no setting {id}"));
            let is_taken = values.as_array().is_none_or(|values| values.contains(&value));
            assert!(is_taken, "{name}: {id} takes {values}, not {value}");
        }
    }
}

#[test]
fn only_what_is_in_our_table_only_reads() {
    let reading = [
        ("read", json!({"path": "https://example.org/?q=x"})),
        ("grep", json!({"path": "src;skill://mine", "pattern": "a"})),
        ("lsp", json!({"action": "diagnostics", "file": "src/*.rs"})),
        ("write agent://", json!({"path": "agent://Helper?progress"})),
        ("write proc://", json!({"path": "proc://web/kill"})),
    ];
    for (tool, input) in reading {
        assert_eq!(of_call(tool, &input), CallClass::Reads, "{input}");
    }
    let acting = [
        ("read", json!({"path": "SSH://host/x"})),
        ("read", json!({"path": "a", "run": true})),
        ("read", json!({"path": "one://a;two://b"})),
        ("write agent://", json!({"path": "agent://4242"})),
        ("write agent://", json!({"path": "agent://4242/Main"})),
        ("write proc://", json!({"path": "proc://web"})),
        ("lsp", json!({"action": "diagnostics", "file": " * "})),
        ("lsp", json!({"action": "diagnostics"})),
        ("lsp", json!({"action": "request", "query": "workspace/executeCommand"})),
        ("ast_edit", json!({"paths": ["skill://mine/run.js"]})),
        ("new_tool", json!({})),
    ];
    for (tool, input) in acting {
        assert_eq!(of_call(tool, &input), CallClass::Acts, "{input}");
    }
}

#[test]
fn a_new_scheme_goes_by_its_name_and_git_is_found_in_any_spelling() {
    let class = |path: &str| of_call("read", &json!({"path": path}));
    assert_eq!(class("NEW://a"), CallClass::Unknown("read new://".to_owned()));
    for path in [
        "git://diff",
        "GIT://diff",
        "git:/status",
        "a.txt;git://diff",
        " @git://diff",
    ] {
        assert_eq!(class(path), CallClass::ObeysProject { only_reads: true }, "{path}");
    }
    assert_eq!(
        class("git://diff;ssh://a"),
        CallClass::ObeysProject { only_reads: false }
    );
}
