//! Our methods, capabilities and fields beside those of `omp acp`, on the same scripted turn.

use std::collections::BTreeSet;

use omp_acp_tests::*;

/// What `omp acp` has and we do not, each by the start of its name.
const MEANT: &[&str] = &[
    // They serve OMP's own desktop app. Editors have `session/list`.
    "method._omp/chats/",
    "method._omp/projects/",
    "method._omp/sessions/",
    // These change what every project loads, and the logins of every window. That is done in OMP's terminal.
    "method._omp/extensions",
    "method.logout",
];

const METHODS: &[&str] = &[
    "session/list",
    "session/resume",
    "session/load",
    "session/fork",
    "session/set_title",
    "session/set_mode",
    "session/set_config_option",
    "_session/steering",
    "_omp/usage",
    "_omp/sessions/listAll",
    "_omp/projects/list",
    "_omp/chats/byCwd",
    "_omp/extensions",
    "_omp/extensions/toggle",
    "logout",
    "session/close",
    "session/delete",
];
/// Their insides are the tool's own.
const OPAQUE: [&str; 2] = ["rawInput", "rawOutput"];

fn add_fields(start: &str, value: &Value, names: &mut BTreeSet<String>) {
    for item in items(value) {
        add_fields(start, item, names);
    }
    for (key, inner) in value.as_object().into_iter().flatten() {
        if inner.is_null() || *inner == false {
            continue;
        }
        let name = format!("{start}.{key}");
        if !OPAQUE.contains(&key.as_str()) {
            add_fields(&name, inner, names);
        }
        names.insert(name);
    }
}

/// The names of all that an agent serves and sends.
fn surface(world: &World, command: &mut std::process::Command) -> BTreeSet<String> {
    let offers = json!({"auth": {"terminal": true}, "subagents": {}, "_meta": {"terminal_output": true}});
    let editor = Editor::spawn(command, &world.project).initialized(offers);
    editor.always_choose("allow_once");
    let mut names = BTreeSet::new();
    add_fields("initialize", &editor.hello, &mut names);
    let opened = editor
        .call("session/new", json!({"cwd": world.project, "mcpServers": []}))
        .unwrap();
    add_fields("new", &opened, &mut names);
    for option in items(&opened["configOptions"]) {
        names.insert(format!("option.{}", option["id"].as_str().unwrap()));
    }

    let thread = opened["sessionId"].as_str().unwrap();
    let to_do = json!({"op": "init", "list": [{"phase": "Work", "items": ["A task"]}]});
    let replies = [
        Reply::thought("thinking").and_call("todo", to_do),
        Reply::call("read", json!({"path": "notes.txt"})),
        Reply::call("write", json!({"path": "notes.txt", "content": thread})),
        Reply::call("bash", json!({"command": "echo printed"})),
        Reply::call("todo", json!({"op": "done", "task": "A task"})),
    ];
    world.model.on("WORK", replies);
    let turn = editor.prompt(thread, "WORK");
    add_fields("prompt", &turn.result, &mut names);
    for update in &editor
        .sees(thread, |seen| !seen.of("available_commands_update").is_empty())
        .updates
    {
        // A call's fields may come with its start or with an update of it.
        let kind = update["sessionUpdate"]
            .as_str()
            .unwrap()
            .replace("tool_call_update", "tool_call");
        add_fields(&kind, update, &mut names);
    }
    for method in METHODS {
        let params = json!({"sessionId": thread, "cwd": world.project, "mcpServers": []});
        let sent = editor.call(method, params);
        if !sent.is_err_and(|failure| failure.code == -32601) {
            names.insert(format!("method.{method}"));
        }
    }
    names
}

#[test]
fn we_have_all_that_omp_acp_has_but_for_the_differences_that_we_mean() {
    let world = World::new();
    let ours = surface(&world, &mut world.omp_acp(&[]));
    let theirs = surface(&world, world.command("omp").arg("acp"));
    let lacking: Vec<&String> = theirs.difference(&ours).collect();
    let is_meant = |name: &&&String| MEANT.iter().any(|start| name.starts_with(start));
    let unmeant: Vec<_> = lacking.iter().filter(|name| !is_meant(name)).collect();
    assert!(unmeant.is_empty(), "{unmeant:#?}");
    for start in MEANT {
        assert!(
            lacking.iter().any(|name| name.starts_with(start)),
            "{start} is no difference"
        );
    }
}
