//! What editors send and expect, and their settings.

use omp_acp_tests::*;

use crate::isolation::bash;
use crate::read_only::calls;

#[test]
fn luas_empty_tables_are_lists_and_a_command_after_a_file_runs() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    let editor = daemon.editor_with(json!([]));
    editor.new_thread_with(
        json!({"cwd": world.project, "mcpServers": [{"name": "x", "command": "x", "args": {}, "env": {}}]}),
    );
    let thread = editor.new_thread_with(json!({"cwd": world.project, "mcpServers": {}, "additionalDirectories": {}}));
    let prompt = json!([{"type": "resource", "resource": {"uri": "file:///a.rs", "text": "x"}}, {"type": "text", "text": "/context"}]);
    assert_eq!(
        editor
            .send("session/prompt", json!({"sessionId": thread, "prompt": prompt}))
            .wait()
            .disclosure()["refused"],
        json!([])
    );
    for command in ["/settings", "/login anthropic"] {
        assert_has!(
            editor.prompt(&thread, command).text(),
            "only in the agent's own terminal"
        );
    }
    assert!(world.model.requests().is_empty());
}

#[test]
fn a_call_is_pending_until_it_is_allowed_and_updates_have_names_ids_and_no_nulls() {
    let world = World::new();
    let editor = world.stdio(&[], json!({}));
    let thread = editor.new_thread();
    world.model.on(
        "go",
        [
            Reply::text("A")
                .then("B")
                .and_call("write", json!({"path": "new", "content": "x"})),
            Reply::text("C"),
        ],
    );
    let turn = editor.start(&thread, "go");
    let asked = editor.asked();
    assert_eq!(editor.sees(&thread, |_| true).statuses(), ["pending"]);
    asked.choose("allow_once");
    let turn = turn.wait();
    assert_eq!(
        [&turn.of("tool_call_update")[0]["status"], &turn.tools()[0]["name"]],
        ["in_progress", "write"]
    );
    let ids: Vec<&str> = turn
        .of("agent_message_chunk")
        .iter()
        .map(|chunk| chunk["messageId"].as_str().unwrap())
        .collect();
    assert!(ids[0] == ids[1] && ids[1] != ids[2]);
    assert_lacks!(
        json!([turn.of("tool_call"), turn.of("available_commands_update")]),
        "null"
    );
    for _ in 0..2 {
        editor.call("session/delete", json!({"sessionId": thread})).unwrap();
    }
}

#[test]
fn an_editor_that_takes_them_gets_notices_compaction_and_a_commands_output_as_a_terminal() {
    let world = World::new();
    world.settings("retry: {baseDelayMs: 1}\ncompaction: {thresholdTokens: 14000, keepRecentTokens: 10, asyncEnabled: false, autoContinue: false}");
    let editor = world.stdio(
        &[],
        json!({"session": {"notices": {}, "compaction": {}}, "_meta": {"terminal_output": true}}),
    );
    let broken = json!({"name": "broken", "command": "no-such-server"});
    let thread = editor.new_thread_with(json!({"cwd": world.project, "mcpServers": [broken]}));
    editor.always_choose("allow_once");
    let turn = calls(
        &world,
        &editor,
        &thread,
        &[bash("echo one; sleep 0.3; echo two; exit 3")],
    );
    assert_has!(turn.of("notice")[1]["title"], "broken is not available");
    let (call, updates) = (turn.of("tool_call")[0], turn.of("tool_call_update"));
    assert_eq!(
        call["_meta"]["terminal_info"]["terminal_id"],
        turn.tools()[0]["content"][0]["terminalId"]
    );
    let output: String = updates
        .iter()
        .filter_map(|update| update["_meta"]["terminal_output"]["data"].as_str())
        .collect();
    assert!(
        output.starts_with("one\ntwo\n") && output.matches("one").count() == 1,
        "{output:?}"
    );
    assert_eq!(updates.last().unwrap()["_meta"]["terminal_exit"]["exit_code"], 3);
    for _ in 0..4 {
        editor.prompt(&thread, &counting_to(4000));
    }
    let seen = editor.sees(&thread, |seen| seen.of("compaction_update").len() >= 2);
    let compaction = seen.of("compaction_update");
    assert_eq!(
        (&compaction[0]["compactionId"], seen.thoughts()),
        (&compaction[1]["compactionId"], String::new())
    );
}

#[test]
fn a_refused_key_shows_in_the_thread_and_the_log_and_the_daemons_path_is_behind_the_editors() {
    let world = World::new();
    world
        .model
        .on("fail", vec![Reply::error(401, "the provider's own words"); 9]);
    let daemon = world.daemon(&[]);
    let editor = Editor::spawn(daemon.shim().env("PATH", "/nowhere"), &world.project).initialized(json!({}));
    let thread = editor.new_thread();
    assert_eq!(editor.start(&thread, "fail").result().unwrap_err().code, -32000);
    assert_has!(editor.sees_text(&thread, "own words").text(), "--terminal-login");
    assert_has!(daemon.log(), "own words");
}

#[test]
fn a_fault_in_the_models_file_is_named() {
    for (from, to, fault) in [("    api:", "\tapi:", "ab"), ("api: openai-completions", "api:", "api")] {
        let world = World::new();
        world.edit_models(from, to);
        let failure = world
            .daemon(&[])
            .editor()
            .call("session/new", json!({"cwd": world.project, "mcpServers": []}))
            .unwrap_err();
        assert_has!(failure.message, world.agent.join("models.yml").display());
        assert_has!(failure.message.split_once("error:").unwrap().1, fault);
    }
}

#[test]
fn the_printed_settings_start_the_shim_on_the_daemons_port() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    let printed = |name: &str| String::from_utf8(daemon.command(&["editor", name]).output().unwrap().stdout).unwrap();
    for name in ["avante", "codecompanion", "agent-shell", "jetbrains"] {
        assert!(
            printed(name).contains(&json!(binary("omp-acp-shim")).to_string())
                && printed(name).contains(&daemon.port.to_string())
        );
    }
    let entry = serde_json::from_str::<Value>(&printed("zed")).unwrap()["agent_servers"]["OMP"].take();
    let mut shim = world.command(entry["command"].as_str().unwrap());
    Editor::spawn(
        shim.args(items(&entry["args"]).iter().filter_map(Value::as_str)),
        &world.project,
    )
    .initialized(json!({}));
}

#[test]
fn writing_zeds_settings_keeps_all_else_in_them() {
    let world = World::new();
    let write = |port: &str| {
        world
            .omp_acp(&["editor", "zed", "--write", "--port", port])
            .output()
            .unwrap()
    };
    let real = world.home.join("dotfiles/zed.json");
    let link = world.link("../.config/zed/settings.json", &real);
    assert!(write("1").status.success() && world.read(&real).unwrap().contains("omp-acp-shim"));
    let before = "\u{feff}// mine\r\n{\r\n\t\"theme\": \"a//b\", /* why */\r\n\t\"agent_servers\": {\r\n\t\t\"Other\": {},\r\n\t},\r\n}\r\n";
    world.write(&real, before);
    assert!(write("9000").status.success() && write("9001").status.success() && link.is_symlink());
    let after = world.read(&real).unwrap();
    let (start, end) = before.split_at(before.find("\t},").unwrap());
    assert!(
        after.starts_with(start) && after.ends_with(end) && after.contains("9001") && !after.contains("9000"),
        "{after}"
    );
    assert_eq!(after.matches('\n').count(), after.matches("\r\n").count());
    for broken in ["{\"a\": ", "[]", "{\"agent_servers\": 1}"] {
        world.write(&real, broken);
        assert_has!(String::from_utf8_lossy(&write("1").stderr), "is left as it is");
        assert_eq!(world.read(&real).unwrap(), broken);
    }
}

#[test]
fn zed_as_a_flatpak_gets_its_own_settings_and_they_start_the_shim() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    let file = world.write("../.var/app/dev.zed.Zed/config/zed/settings.json", "{}");
    assert!(
        daemon
            .command(&["editor", "zed", "--write"])
            .output()
            .unwrap()
            .status
            .success()
    );
    let settings: Value = serde_json::from_str(&world.read(file).unwrap()).unwrap();
    let entry = &settings["agent_servers"]["OMP"];
    assert_has!(entry["args"], "flatpak-spawn --host");
    let mut shim = world.command(entry["command"].as_str().unwrap());
    shim.args(items(&entry["args"]).iter().map(|word| word.as_str().unwrap()));
    Editor::spawn(&mut shim, &world.project)
        .initialized(json!({}))
        .new_thread();
}
