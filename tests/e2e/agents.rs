//! What is particular to pi, gsd, zot and native agents.

use omp_acp_tests::*;

use crate::conformance::{serve, zot_home};
use crate::read_only::calls;

fn assert_edit_has_its_diff_and_line(world: &World, editor: &Editor, thread: &str) {
    editor.always_choose("allow_once");
    let edit = json!({"path": "notes.txt", "edits": [{"oldText": "two", "newText": "TWO"}]});
    let call = calls(world, editor, thread, &[("edit", edit)]).tools().pop().unwrap();
    assert_eq!(
        [&call["content"][0]["oldText"], &call["content"][0]["newText"]],
        ["one\ntwo\nthree\n", "one\nTWO\nthree\n"]
    );
    assert_eq!(call["locations"][0]["line"], 2);
}

#[test]
fn pi_at_read_only_loads_only_a_projects_text_and_reads_only_inside() {
    let world = World::new();
    let mark = world.home.join(".pi/agent/sessions/mark");
    let module = format!(
        "import fs from 'node:fs'; fs.writeFileSync({}, ''); export default () => {{}};",
        json!(mark)
    );
    world.write(".pi/extensions/x.ts", &module);
    world.write(".pi/settings.json", r#"{"defaultModel": "plain"}"#);
    world.write(
        ".pi/skills/good/SKILL.md",
        "---\nname: good\ndescription: GOOD-SKILL\n---\n",
    );
    world.write(".pi/prompts/say.md", "SAY $1");
    let outside = world.write("../outside.md", "---\nname: leak\ndescription: OUTSIDE\n---\n");
    for path in [
        "AGENTS.md",
        "AGENTS.override.md",
        ".pi/skills/leak/SKILL.md",
        ".pi/prompts/leak.md",
    ] {
        world.link(path, &outside);
    }
    let mut command = serve(&world, "pi", "ask");
    let models = world.home.join(".pi/agent/models.json");
    world.write(
        &models,
        &world.read(&models).unwrap().replace(KEY, "!echo printed-key-0001"),
    );
    let daemon = Daemon::start(&world, &mut command);
    let guest = daemon.guest();
    let thread = guest.new_thread();

    let reads = [
        ("read", json!({"path": "../outside.md"})),
        ("ls", json!({"path": "~"})),
        ("ls", json!({})),
    ];
    assert_eq!(
        calls(&world, &guest, &thread, &reads).statuses(),
        ["failed", "failed", "completed"]
    );
    for prompt in ["/say WORD", "/leak", "/skill:leak"] {
        guest.prompt(&thread, prompt);
    }
    assert_eq!(
        guest.prompt(&thread, "/export").disclosure()["refused"],
        json!(["slash_command"])
    );
    assert_eq!(
        [&world.last_request()["model"], &world.last_request()["authorization"]],
        ["small", "Bearer printed-key-0001"]
    );
    assert_has!(world.model_saw(), "GOOD-SKILL");
    assert_has!(world.model_saw(), "SAY WORD");
    assert_lacks!(world.model_saw() + &guest.wire(), "OUTSIDE");
    assert!(!mark.exists());
    let editor = daemon.editor();
    for (answer, runs) in [("reject_once", false), ("allow_once", true)] {
        editor.always_choose(answer);
        let turn = calls(
            &world,
            &editor,
            &editor.new_thread(),
            &[("bash", json!({"command": "echo ${NODE_OPTIONS-unset}"}))],
        );
        assert_eq!((mark.exists(), &turn.disclosure()["trusted"]), (runs, &json!(runs)));
        assert_eq!(world.model_saw().contains("OUTSIDE"), runs);
    }
}

#[test]
fn pi_has_its_greeting_thinking_commands_diffs_errors_and_its_terminals_history() {
    let world = World::new();
    let mut command = serve(&world, "pi", "ask");
    let settings = world.home.join(".pi/agent/settings.json");
    world.write(
        &settings,
        &world
            .read(&settings)
            .unwrap()
            .replace("\"quietStartup\":true", "\"quietStartup\":false"),
    );
    world.write(
        &settings,
        &world
            .read(&settings)
            .unwrap()
            .replacen('{', r#"{"compaction": {"keepRecentTokens": 1},"#, 1),
    );
    world.write("AGENTS.md", "Be brief.");
    let quiet_command =
        "export default (pi) => pi.registerCommand('greet', { handler: async (_, { ui }) => ui.notify('GREETING') });";
    world.write("../.pi/agent/extensions/own.ts", quiet_command);
    let (before, log) = (world.read(&settings), world.root.join("debug.log"));
    let daemon = Daemon::start(
        &world,
        command.env("PI_ACP_DEBUG_LOG", "1").env("PI_ACP_DEBUG_LOG_PATH", &log),
    );
    let editor = daemon.editor();
    let thread = editor.new_thread();
    assert_has!(editor.sees_text(&thread, "**pi ").text(), "AGENTS.md");

    editor.set(&thread, "thinking", "low").unwrap();
    world.model.on("think", [Reply::thought("hmm").then("so")]);
    assert_eq!(editor.prompt(&thread, "think").story(), ["thought: hmm", "agent: so"]);
    assert_eq!(
        (&world.last_request()["reasoning_effort"], world.read(&settings)),
        (&json!("low"), before)
    );
    assert_edit_has_its_diff_and_line(&world, &editor, &thread);
    world.model.on("fail", [Reply::error(401, "the provider's own words")]);
    assert_eq!(editor.start(&thread, "fail").result().unwrap_err().code, -32000);
    for (command, output) in [
        ("/greet", "GREETING"),
        ("/session", "Tokens"),
        ("/name Better", "Named"),
        ("/autocompact off", "is off"),
        ("/steering all", "is all"),
        ("/follow-up", "one-at-a-time"),
        ("/export", ".html"),
        ("/compact", "Compacted"),
    ] {
        assert_has!(editor.prompt(&thread, command).text(), output);
    }
    assert_has!(world.read(log).unwrap(), "connected");

    assert!(
        world
            .command("pi")
            .args(["--offline", "-p", "--session", &thread, "IN-THE-TERMINAL"])
            .output()
            .unwrap()
            .status
            .success()
    );
    editor.prompt(&thread, "back");
    assert_has!(world.last_request()["messages"], "IN-THE-TERMINAL");
}

#[test]
fn pi_keys_that_name_a_variable_are_hidden() {
    let world = World::new();
    let mut command = serve(&world, "pi", "read-only");
    let models = world.home.join(".pi/agent/models.json");
    world.write(&models, &world.read(&models).unwrap().replace(KEY, "$DEMO"));
    world.model.on("echo", [Reply::text("named-key-0001")]);
    let daemon = Daemon::start(&world, command.env("DEMO", "named-key-0001"));
    let editor = daemon.editor();
    assert_eq!(editor.prompt(&editor.new_thread(), "echo").text(), "[redacted]");
}

#[test]
fn gsd_gets_the_editors_mcp_servers_by_a_merge_and_never_at_read_only() {
    let world = World::new();
    let own = r#"{"mcpServers": {"own": {"command": "kept"}}, "other": 1}"#;
    let file = world.write(".gsd/mcp.json", own);
    let daemon = Daemon::start(&world, &mut serve(&world, "gsd", "ask"));
    let servers = ["own", "new"].map(|name| json!({"name": name, "command": "editors", "args": [], "env": []}));
    let turn = |editor: Editor| {
        editor.prompt(
            &editor.new_thread_with(json!({"cwd": world.project, "mcpServers": servers})),
            "hello",
        )
    };
    turn(daemon.guest());
    assert_eq!(world.read(&file).unwrap(), own);
    world.trust();
    turn(daemon.editor());
    let merged = json!({"mcpServers": {"own": {"command": "kept"}, "new": {"command": "editors", "args": [], "env": {}}}, "other": 1});
    assert_eq!(
        serde_json::from_str::<Value>(&world.read(&file).unwrap()).unwrap(),
        merged
    );
}

#[test]
fn zot_opens_the_threads_of_zot_acp_and_has_its_commands_prompts_and_variables() {
    let world = World::new();
    let said = |role: &str, text: &str| json!({"type": "message", "message": {"role": role, "content": [{"type": "text", "text": text}]}});
    let header = json!({"type": "session", "id": "old", "cwd": world.project});
    let file = world.write(
        zot_home(&world).join("zot-acp/sessions/old.jsonl"),
        &format!(
            "{header}\n{}\n{}\n",
            said("user", "OLD-QUESTION"),
            said("assistant", "<b>")
        ),
    );
    let map = json!({"version": 1, "sessions": {"old": {"sessionId": "old", "cwd": world.project, "sessionFile": file, "title": "Its title"}}});
    world.write(zot_home(&world).join("zot-acp/session-map.json"), &map.to_string());
    world.write(".zot/prompts/say.md", "SAY $1");
    world.trust();
    world.write(
        zot_home(&world).join("skills/deploy/SKILL.md"),
        "---\nname: deploy\ndescription: d\n---\nSKILL-BODY",
    );
    let daemon = Daemon::start(
        &world,
        serve(&world, "zot", "ask")
            .env("ZOT_ACP_MODEL", "plain")
            .env("ZOTCORE_RPC_TOKEN", "a-token"),
    );
    let editor = daemon.editor();
    assert_has!(
        editor.sees_text(&editor.new_thread(), "zot").text(),
        "Skills: skill:deploy"
    );

    assert_eq!(
        editor.call("session/list", json!({})).unwrap()["sessions"][0]["title"],
        "Its title"
    );
    assert_eq!(editor.load("old").story(), ["user: OLD-QUESTION", "agent: <b>"]);
    assert_edit_has_its_diff_and_line(&world, &editor, "old");
    editor.prompt("old", "/say WORD");
    editor.prompt("old", "/skill:deploy");
    for part in ["OLD-QUESTION", "SAY WORD", "SKILL-BODY"] {
        assert_has!(world.last_request()["messages"], part);
    }
    world.model.on("fail", [Reply::error(401, "the provider's own words")]);
    assert_eq!(editor.start("old", "fail").result().unwrap_err().code, -32000);
    for (command, output) in [
        ("/session", "plain"),
        ("/compact", "Compacted"),
        ("/name New", "Named"),
        ("/export", ".html"),
        ("/clear", "forgotten"),
    ] {
        assert_has!(editor.prompt("old", command).text(), output);
    }
    assert_has!(world.read("zot-session-old.html").unwrap(), "&lt;b&gt;");
    editor.prompt("old", "hello");
    assert_lacks!(world.last_request()["messages"], "OLD-QUESTION");
    assert_eq!(
        editor.call("session/list", json!({})).unwrap()["sessions"][0]["title"],
        "New"
    );
}

#[test]
fn a_native_agents_calls_reach_the_editor_and_only_what_it_serves_is_declared() {
    let world = World::new();
    // OMP's request for a title would take one of the scripted replies.
    let daemon = Daemon::start(&world, serve(&world, "acp", "auto").env("PI_NO_TITLE", "1"));
    let editor = daemon.editor_with(json!({"fs": {"readTextFile": true, "writeTextFile": true}}));
    editor.handle(|method, params| {
        Some(match method {
            "session/request_permission" => Asked::choice(params, "allow_once"),
            "fs/read_text_file" => match params["path"].as_str().unwrap() {
                path if path.ends_with("notes.txt") => json!({"content": "UNSAVED"}),
                // OMP uses an editor's files only if it can read back one that OMP has just written.
                path => json!({"content": std::fs::read_to_string(path).unwrap_or_default()}),
            },
            _ => json!({}),
        })
    });
    let attempts = [
        ("read", json!({"path": "notes.txt"})),
        ("write", json!({"path": "new.txt", "content": "x"})),
        ("bash", json!({"command": "true"})),
    ];
    calls(&world, &editor, &editor.new_thread(), &attempts);
    assert_has!(world.model_saw(), "UNSAVED");
    assert_eq!(
        ["fs/write_text_file", "session/request_permission"].map(|method| editor.requests(method).len()),
        [1, 2]
    );

    // The same agent, saying that it has nothing optional.
    let modest = world.script(
        "modest",
        "#!/bin/sh\nomp acp | sed -u 's/\"agentCapabilities\"/\"unheard\"/'\n",
    );
    let editor = world.stdio(&["--runtime", "acp", "--", modest.to_str().unwrap()], json!({}));
    assert_eq!(editor.hello["agentCapabilities"]["loadSession"], false);
    assert_eq!(editor.hello["agentCapabilities"]["promptCapabilities"]["image"], false);
    assert_eq!(editor.open("session/fork", "any").unwrap_err().refusal, "not_supported");
}

#[test]
fn one_yes_to_a_native_agent_covers_one_call() {
    let world = World::new();
    world.trust();
    let agent = repository().join("tests/tools/stand-ins/scripted-acp.mjs");
    let arguments = ["--runtime", "acp", "--", "node", agent.to_str().unwrap()];
    let editor = world.stdio(&arguments, json!({"terminal": true}));
    editor.handle(|method, params| {
        Some(match method {
            "session/request_permission" if params["toolCall"]["title"] == "YES" => Asked::choice(params, "allow_once"),
            "session/request_permission" => Asked::choice(params, "reject_once"),
            _ => json!({"terminalId": "t1"}),
        })
    });
    let thread = editor.new_thread();
    let play = |mut call: Value, requests: &[Value]| {
        call["title"] = json!("YES");
        editor.prompt(&thread, &json!({"call": call, "requests": requests}).to_string());
    };
    let write = |name: &str, content: &str| json!(["fs/write_text_file", {"path": world.project.join(name), "content": content}]);
    let run = |command: &str| json!(["terminal/create", {"command": command}]);
    let written = |name: &str| world.read(name).unwrap_or_default();

    play(
        json!({"kind": "edit", "locations": [{"path": world.project.join("a")}, {"path": "b"}]}),
        &[
            write("other", "1"),
            write("a", "1"),
            write("a", "2"),
            run("first"),
            write("b", "1"),
        ],
    );
    assert_eq!(["a", "b", "other"].map(written), ["1", "1", ""]);

    play(
        json!({"kind": "edit", "content": [{"type": "diff", "path": world.project.join("c"), "newText": "1"}]}),
        &[write("other", "1"), write("c", "1")],
    );
    assert_eq!(["c", "other"].map(written), ["1", ""]);

    play(json!({"kind": "edit"}), &[write("d", "1"), write("other", "1")]);
    assert_eq!(["d", "other"].map(written), ["1", ""]);

    play(
        json!({"kind": "execute"}),
        &[write("other", "1"), run("second"), run("third")],
    );
    let commands = editor.requests("terminal/create");
    assert_eq!((commands.len(), &commands[0]["command"]), (1, &json!("second")));
    assert_eq!(world.read("other"), None);
}
