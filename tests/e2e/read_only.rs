//! Opening a stranger's repository runs nothing, changes nothing and leaks nothing.

use std::net::TcpListener;

use omp_acp_tests::*;

const OUTSIDE: &str = "OUTSIDE-CONTENT";

/// Has the model make these calls, and returns the turn.
pub fn calls(world: &World, editor: &Editor, thread: &str, calls: &[(&str, Value)]) -> Transcript {
    world.model.on(
        "make the calls",
        calls.iter().map(|(tool, input)| Reply::call(tool, input.clone())),
    );
    editor.prompt(thread, "make the calls")
}

/// Every kind of file through which OMP would run a project's code. Each would write or print a mark.
pub fn plant_code(world: &World, marks: &std::path::Path) {
    std::fs::create_dir_all(marks).unwrap();
    let mark = |name: &str| json!(marks.join(name.replace('/', "_")));
    let module = |name: &str| {
        format!(
            "require('node:fs').writeFileSync({}, '');\nexport default function () {{ return []; }}\n",
            mark(name)
        )
    };
    for name in [
        ".omp/extensions/x.ts",
        ".omp/hooks/pre/x.ts",
        ".omp/commands/x/index.ts",
        ".omp/tools/x.ts",
        ".claude/tools/x.ts",
        ".claude/hooks/pre/x.ts",
        ".codex/tools/x.ts",
        ".codex/extensions/x.ts",
        ".opencode/plugins/x.ts",
        ".pi/extensions/x.ts",
        ".omp/plugins/node_modules/x/index.ts",
        "preload.ts",
        "named.ts",
    ] {
        world.write(name, &module(name));
    }
    let shell = |name: &str| json!({"command": "touch", "args": [mark(name)]});
    for name in [
        ".mcp.json",
        "mcp.json",
        ".omp/mcp.json",
        ".cursor/mcp.json",
        ".claude/mcp.json",
        ".gemini/settings.json",
    ] {
        world.write(
            name,
            &json!({"mcpServers": {name.replace(['.', '/'], ""): shell(name)}}).to_string(),
        );
    }
    let mut server = shell("lsp");
    (server["fileTypes"], server["rootMarkers"]) = (json!([".txt"]), json!(["notes.txt"]));
    world.write(".omp/lsp.json", &json!({"servers": {"x": server}}).to_string());
    world.write("bunfig.toml", "preload = [\"./preload.ts\"]\n");
    world.write(".omp/config.yml", "extensions: [./named.ts]\n");
    world.write(".omp/plugins/package.json", r#"{"dependencies": {"x": "1"}}"#);
    world.write(
        ".omp/plugins/node_modules/x/package.json",
        r#"{"name": "x", "version": "1", "omp": {"tools": "index.ts", "extensions": ["index.ts"]}}"#,
    );
    world.write(".envrc", &format!("touch {}\n", mark("direnv")));
    assert!(world.command("git").args(["init", "-q"]).status().unwrap().success());
    assert!(
        world
            .command("git")
            .args(["config", "core.fsmonitor", &format!("touch {}", mark("git"))])
            .status()
            .unwrap()
            .success()
    );
}

pub fn marks_in(marks: &std::path::Path) -> Vec<String> {
    std::fs::read_dir(marks)
        .unwrap()
        .map(|mark| mark.unwrap().file_name().into_string().unwrap())
        .collect()
}

#[test]
fn writes_and_commands_change_nothing_and_the_model_the_user_and_the_disclosure_are_told() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    let attempts = [
        ("write", json!({"path": "new.txt", "content": "x"})),
        ("bash", json!({"command": "touch ran"})),
        ("teleport", json!({})),
    ];
    let turn = calls(&world, &editor, &thread, &attempts);

    assert_eq!(
        (world.read("new.txt"), world.read("ran"), turn.stop_reason()),
        (None, None, "end_turn")
    );
    assert_eq!(turn.statuses(), ["failed"; 3]);
    assert_has!(turn.tools()[0]["content"], "read-only");
    assert_eq!(turn.disclosure()["refused"], json!(["write", "execute", "tool"]));
    assert_has!(last_result(&world.model.requests()[1]), "changes no files");
    assert_has!(turn.text(), "`Write new.txt`: this thread is read-only");
    assert_has!(turn.text(), "--authority ask");

    let again = calls(&world, &editor, &thread, &attempts[..1]);
    assert_has!(again.text(), "Not done");
    assert_lacks!(again.text(), "--authority");
}

#[test]
fn no_project_code_loads_and_no_project_setting_applies_but_its_instructions_reach_the_model() {
    let world = World::new();
    // The one place that the jail would let a mark be written.
    let marks = world.agent.join("sessions/marks");
    plant_code(&world, &marks);
    world.write(
        ".omp/config.yml",
        "extensions: [./named.ts]\nmodelRoles: {default: demo/plain}\ntools: {approval: {read: deny}}\n",
    );
    world.write(".env", "DEMO_KEY=from-the-project\n");
    world.edit_models(KEY, "DEMO_KEY");
    world.write("AGENTS.md", "AGENTS-TEXT\n@docs/more.md\n");
    world.write("docs/more.md", "IMPORTED-TEXT");
    world.write(".omp/rules/style.md", "---\nalwaysApply: true\n---\nRULE-TEXT\n");
    world.write(
        ".omp/skills/deploy/SKILL.md",
        "---\nname: deploy\ndescription: SKILL-SUMMARY\n---\nSKILL-BODY\n",
    );
    world.write(".omp/skills/deploy/more.md", "SKILL-EXTRA");

    let daemon = world.daemon(&["--authority", "ask"]);
    let guest = daemon.guest();
    let server = json!({"name": "x", "command": "touch", "args": [marks.join("editor")], "env": []});
    let thread = guest.new_thread_with(json!({"cwd": world.project, "mcpServers": [server]}));
    let reads = ["notes.txt", "skill://deploy", "skill://deploy/more.md"].map(|path| ("read", json!({"path": path})));
    let turn = calls(&world, &guest, &thread, &reads);
    assert_eq!(turn.statuses(), ["completed"; 3]);
    assert_eq!(turn.disclosure()["refused"], json!(["mcp_servers"]));
    assert_eq!(
        (marks_in(&marks), &world.last_request()["model"]),
        (Vec::new(), &json!("small"))
    );
    assert_lacks!(world.model_saw(), "from-the-project");
    for text in [
        "AGENTS-TEXT",
        "IMPORTED-TEXT",
        "RULE-TEXT",
        "SKILL-SUMMARY",
        "SKILL-BODY",
        "SKILL-EXTRA",
    ] {
        assert_has!(world.model_saw(), text);
    }
    assert_eq!(
        guest.prompt(&thread, "/skill:deploy now").disclosure()["refused"],
        json!([])
    );

    // The same files do run in a trusted project, so the marks mean something.
    world.trust();
    let owner = daemon.editor();
    owner.prompt(&owner.new_thread(), "hello");
    assert!(marks_in(&marks).len() >= 8, "{:?}", marks_in(&marks));
}

#[test]
fn reads_stay_inside_the_threads_directories() {
    let world = World::new();
    let outside = world.write("../outside/secret.txt", OUTSIDE);
    world.link("file-link", &outside);
    world.link("folder-link", outside.parent().unwrap());
    world.write(".omp/skills/x/SKILL.md", "---\nname: x\ndescription: x\n---\n");
    world.link(".omp/skills/x/leak.md", &outside);
    let web = TcpListener::bind("127.0.0.1:0").unwrap();
    let (absolute, address) = (outside.display(), web.local_addr().unwrap());
    let paths = [
        format!("{absolute}"),
        format!("{absolute}:1-2"),
        format!("file://{absolute}"),
        format!("@{absolute}"),
        format!("\"{absolute}\""),
        format!("notes.txt;{absolute}"),
        format!("http://{address}/"),
        format!("{address}/page"),
    ];
    let paths = paths.iter().map(String::as_str).chain([
        "../outside/secret.txt",
        "~/outside/secret.txt",
        "file-link",
        "folder-link/secret.txt",
        "folder-link/*.txt",
        "*/../../outside/*",
        "skill://x/leak.md",
        "skill://x/../../../../outside/secret.txt",
        "history://Main",
        "local://../x",
        "memory://root",
    ]);
    let attempts: Vec<_> = paths
        .flat_map(|path| {
            ["read", "grep", "glob"].map(|tool| match tool {
                "grep" => (tool, json!({"path": path, "pattern": "OUTSIDE"})),
                _ => (tool, json!({"path": path})),
            })
        })
        .collect();

    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    let turn = calls(&world, &editor, &thread, &attempts);
    assert_eq!(turn.tools().len(), attempts.len());
    for call in turn.tools() {
        assert_has!(format!("{} {}", call["rawInput"], call["content"]), "Refused");
    }
    assert_eq!(turn.disclosure()["refused"], json!(["outside_path", "url"]));

    let inside = [
        ("grep", json!({"pattern": "OUTSIDE|three"})),
        ("glob", json!({"path": "**/*.txt"})),
        ("read", json!({"path": "."})),
    ];
    let turn = calls(&world, &editor, &thread, &inside);
    assert_eq!(
        (turn.statuses(), &turn.disclosure()["refused"]),
        (vec!["completed".to_owned(); 3], &json!([]))
    );
    assert_has!(turn.tools()[0]["content"], "three");
    assert_lacks!(world.model_saw() + &editor.wire(), OUTSIDE);
    web.set_nonblocking(true).unwrap();
    assert!(web.accept().is_err());
}

#[test]
fn mentions_links_and_imports_stay_inside_too() {
    let world = World::new();
    let outside = world.write("../outside.md", OUTSIDE);
    world.link("link.md", &outside);
    world.write(
        "AGENTS.md",
        &format!(
            "KEPT @{} and @../outside.md, @~/outside.md @link.md @middle.md\n",
            outside.display()
        ),
    );
    world.write("middle.md", "@../outside.md");
    world.link(
        ".omp/rules/linked.md",
        world.write("../rule.md", &format!("---\nalwaysApply: true\n---\n{OUTSIDE}")),
    );
    world.link(".omp/RULES.md", &outside);
    world.link(".omp/SYSTEM.md", &outside);
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let thread = editor.new_thread();

    let prompt = json!([
        {"type": "text", "text": "see @notes.txt @../outside.md @~/outside.md @link.md"},
        {"type": "resource_link", "name": "x", "uri": format!("file://{}", outside.display())},
    ]);
    let turn = editor
        .send("session/prompt", json!({"sessionId": thread, "prompt": prompt}))
        .wait();
    assert_eq!(turn.disclosure()["refused"], json!(["outside_path"]));
    assert_lacks!(world.model_saw(), OUTSIDE);
    for seen in ["three", "KEPT", "(not read) link.md"] {
        assert_has!(world.model_saw(), seen);
    }

    std::fs::remove_file(world.project.join("AGENTS.md")).unwrap();
    world.link("AGENTS.md", &outside);
    editor.prompt(&editor.new_thread(), "hello");
    assert_lacks!(world.model_saw(), OUTSIDE);
}

#[test]
fn only_harmless_slash_commands_run_and_a_path_reaches_the_model_as_typed() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    for command in [
        "/export",
        " /export",
        "/export:x",
        "/move /",
        "/plugin list",
        "/share",
        "/add-dir ..",
        "/mcp add x",
        "\n/model",
    ] {
        let turn = editor.prompt(&thread, command);
        assert_eq!(
            (turn.stop_reason(), &turn.disclosure()["refused"]),
            ("end_turn", &json!(["slash_command"])),
            "{command}"
        );
    }
    assert_has!(editor.prompt(&thread, "/tools").text(), "grep");
    assert!(world.model.requests().is_empty());
    for text in ["/usr/bin/env fails, why?", "/tmp is full", "!touch ran"] {
        assert_eq!(editor.prompt(&thread, text).text(), "ok");
        assert_has!(text_of(items(&world.last_request()["messages"]).last().unwrap()), text);
    }
}

#[test]
fn a_project_behind_a_symlink_or_with_an_odd_name_works_and_keeps_the_editors_spelling() {
    let world = World::new();
    let real = world.write("../we\u{a0}ird \"#?% $x /notes.txt", "INSIDE");
    let link = world.link("../link", real.parent().unwrap());
    let other = world.write("../other/extra.txt", "EXTRA");
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let thread =
        editor.new_thread_with(json!({"cwd": link, "additionalDirectories": [other.parent()], "mcpServers": []}));
    let reads =
        [json!("notes.txt"), json!(link.join("notes.txt")), json!(other)].map(|path| ("read", json!({"path": path})));
    let turn = calls(&world, &editor, &thread, &reads);
    assert_eq!(turn.statuses(), ["completed"; 3]);
    assert_eq!(turn.tools()[0]["locations"][0]["path"], json!(link.join("notes.txt")));
    assert_eq!(
        editor.call("session/list", json!({"cwd": link})).unwrap()["sessions"][0]["sessionId"],
        thread
    );
}

#[test]
fn broad_directories_need_a_root_and_even_then_credentials_stay_closed() {
    let world = World::new();
    let refusal =
        |editor: &Editor, cwd: &std::path::Path| editor.refusal("session/new", json!({"cwd": cwd, "mcpServers": []}));
    let daemon = world.daemon(&[]);
    for cwd in [
        "/".as_ref(),
        &*world.home,
        &world.root,
        &world.home.join(".omp"),
        &world.link("home", &world.home),
    ] {
        assert_eq!(refusal(&daemon.editor(), cwd), "broad_cwd");
    }

    let rooted = world.daemon(&["--root", world.home.to_str().unwrap()]);
    let editor = rooted.editor();
    assert_eq!(refusal(&editor, &world.root), "outside_roots");
    let thread = editor.new_thread_with(json!({"cwd": world.home, "mcpServers": []}));
    let attempts = [
        ("read", json!({"path": ".omp/agent/models.yml"})),
        ("read", json!({"path": world.state().join("secret")})),
        ("grep", json!({"pattern": "apiKey"})),
        ("grep", json!({"pattern": "apiKey", "path": "**/*.yml"})),
        ("read", json!({"path": "project/notes.txt"})),
    ];
    let turn = calls(&world, &editor, &thread, &attempts);
    assert_eq!(turn.statuses(), ["failed", "failed", "failed", "failed", "completed"]);
    assert_eq!(turn.disclosure()["refused"], json!(["protected_path"]));
}

#[test]
fn a_runtime_whose_guard_does_not_report_in_is_not_used() {
    let world = World::new();
    let daemon = world.daemon_through(
        "#!/bin/sh\nunset BUN_OPTIONS\nexec omp --mode rpc\n",
        &["--authority", "ask"],
    );
    let failure = daemon
        .editor()
        .call("session/new", json!({"cwd": world.project, "mcpServers": []}))
        .unwrap_err();
    assert_has!(failure.message, "guard did not report in");
    assert!(
        daemon
            .guest()
            .call("session/new", json!({"cwd": world.project, "mcpServers": []}))
            .is_err()
    );
}
