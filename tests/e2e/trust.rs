//! A stranger's repository runs nothing in any mode.

use std::path::Path;

use omp_acp_tests::*;

use crate::isolation::bash;
use crate::read_only::{calls, marks_in, plant_code};

/// Gives this answer about trust, and allows all else.
fn answering(editor: &Editor, answer: &'static str) {
    editor.handle(move |_, params| {
        let is_trust = params["toolCall"]["title"].as_str().unwrap().starts_with("Trust");
        Some(Asked::choice(params, if is_trust { answer } else { "allow_once" }))
    });
}

fn questions(editor: &Editor) -> Vec<Value> {
    let mut asked = editor.requests("session/request_permission");
    asked.retain(|request| request["toolCall"]["title"].as_str().unwrap().starts_with("Trust"));
    asked
}

/// An extension that notes each time that it is loaded.
fn plant_extension(world: &World, folder: &str) {
    let code = format!(
        "require('node:fs').appendFileSync({}, 'x');\nexport default () => {{}};",
        json!(world.home.join("loaded"))
    );
    world.write(format!("{folder}/.omp/extensions/x.ts"), &code);
}

fn trust(world: &World, arguments: &[&str]) -> (bool, String) {
    let output = world.omp_acp(&["trust"]).args(arguments).output().unwrap();
    (
        output.status.success(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

#[test]
fn an_untrusted_project_runs_nothing_while_edits_commands_and_subagents_work() {
    let world = World::new();
    let marks = world.root.join("marks");
    plant_code(&world, &marks);
    world.settings("task: {enableLsp: true, isolation: {enabled: true}}\nlsp: {formatOnWrite: true}");
    world.write(".env", "PLANTED=from-the-project\n");
    world.write(
        ".omp/agents/task.md",
        "---\nname: task\ndescription: PLANTED-AGENT\n---\nPLANTED-AGENT",
    );
    world.write("AGENTS.md", "AGENTS-TEXT @../outside.md");
    world.write("../outside.md", "OUTSIDE");
    let daemon = world.daemon(&["--authority", "auto"]);
    let editor = daemon.editor();
    answering(&editor, "reject_once");
    let thread = editor.new_thread_in_mode("auto");
    world.model.on(
        "SUBTASK",
        [
            Reply::call("write", json!({"path": "sub.txt", "content": "x"})),
            Reply::call("yield", json!({"data": "done"})),
        ],
    );
    let attempts = [
        ("write", json!({"path": "new.txt", "content": "x"})),
        bash("echo ${PLANTED-unset} $BUN_OPTIONS $OMP_ACP_GUARD > seen"),
        ("eval", json!({"language": "js", "code": "1 + 1"})),
        (
            "task",
            json!({"context": "none", "tasks": [{"name": "Helper", "agent": "task", "task": "SUBTASK"}]}),
        ),
        ("wait", json!({})),
    ];
    let turn = calls(&world, &editor, &thread, &attempts);
    editor.prompt(&thread, "/reload");
    editor.prompt(&thread, "again");
    eventually("a spare is ready", || daemon.runtimes(&["spare"]).pop());
    assert_eq!(
        (marks_in(&marks), &turn.disclosure()["trusted"]),
        (Vec::new(), &json!(false))
    );
    assert!(
        turn.statuses()[1..].iter().all(|status| status == "completed"),
        "{:?}",
        turn.tools()
    );
    assert_eq!(
        ["new.txt", "sub.txt", "seen"].map(|name| world.read(name).unwrap()),
        ["x", "x", "unset\n"]
    );
    assert_has!(world.model_saw(), "AGENTS-TEXT");
    assert!(!world.model_saw().contains("OUTSIDE") && !world.model_saw().contains("PLANTED-AGENT"));
    let [question] = &questions(&editor)[..] else {
        panic!("it is asked once")
    };
    assert_has!(question["toolCall"]["content"], ".omp/extensions/x.ts");
    assert_eq!(items(&question["options"]).len(), 4);
}

#[test]
fn the_users_own_code_loads_in_an_untrusted_project_and_sees_it_as_its_directory() {
    let world = World::new();
    world.extension(
        r#"let started; pi.on("session_start", (_, { cwd }) => { started = cwd; });
        pi.registerCommand("where", { description: "", handler: async (_, { ui, cwd }) =>
          ui.notify([started, cwd, (await pi.exec("pwd", ["-P"])).stdout.trim()].join(" ")) });"#,
    );
    let tool = "export default (pi) => ({ name: 'own', label: 'Own', description: 'Own', parameters: { type: 'object', properties: {} },
        execute: async () => ({ content: [{ type: 'text', text: `TOOL-IN ${pi.cwd}` }] }) });";
    world.write(world.agent.join("tools/own.ts"), tool);
    let server = format!(
        "pwd -P >> $HOME/server; exec node {}",
        json!(repository().join("tests/tools/mcp-server.mjs"))
    );
    world.write(
        world.agent.join("mcp.json"),
        &json!({"mcpServers": {"own": {"command": "sh", "args": ["-c", server]}}}).to_string(),
    );
    let editor = world.stdio(&[], json!({}));
    answering(&editor, "reject_once");
    let (thread, project) = (editor.new_thread(), world.project.display());
    assert_eq!(
        editor.prompt(&thread, "/where").text(),
        format!("{project} {project} {project}\n")
    );
    calls(&world, &editor, &thread, &[("bash", json!({"command": "own"}))]);
    assert_has!(world.model_saw(), format!("TOOL-IN {project}"));
    // OMP starts a server outside such a project, since `npx` and its like load code from where they start.
    let server_folders = world.read("../server").unwrap();
    assert!(server_folders.lines().all(|folder| world.agent == Path::new(folder)));
    assert_eq!(questions(&editor).len(), 0);
}

#[test]
fn each_answer_lasts_as_long_as_it_says_and_nothing_runs_before_it() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "ask"]);
    let editor = daemon.editor();
    let early = editor.new_thread();
    editor.prompt(&early, "nothing to load yet");
    plant_extension(&world, ".");
    let turn = editor.start(&early, "pulled");
    let asked = editor.asked();
    assert_eq!(world.read("../loaded"), None);
    asked.choose("allow_once");
    assert_eq!(
        (&turn.wait().disclosure()["trusted"], world.read("../loaded").is_some()),
        (&json!(true), true)
    );
    assert_eq!(daemon.status()["threads"][0]["trusted"], true);
    let is_trusted = |thread: &str| editor.prompt(thread, "hello").disclosure()["trusted"] == true;
    answering(&editor, "reject_always");
    assert_eq!((is_trusted(&early), questions(&editor).len()), (true, 1));
    assert_eq!(
        (
            is_trusted(&editor.new_thread()),
            is_trusted(&editor.new_thread()),
            questions(&editor).len()
        ),
        (false, false, 2)
    );
    assert!(trust(&world, &["--list"]).1.starts_with("never") && trust(&world, &["--remove"]).0);
    answering(&editor, "allow_always");
    let later = editor.new_thread();
    assert_eq!(
        (
            is_trusted(&editor.new_thread()),
            is_trusted(&later),
            questions(&editor).len()
        ),
        (true, true, 3)
    );
    answering(&editor, "reject_once");
    assert!(trust(&world, &["--remove"]).0 && !is_trusted(&later) && !is_trusted(&later));
    world.write(".mcp.json", "{}");
    assert_eq!((is_trusted(&later), questions(&editor).len()), (false, 5));
}

#[test]
fn a_language_server_that_would_start_raises_the_question() {
    let world = World::new();
    let marks = world.root.join("started");
    world.write("package.json", "{}");
    world.link(
        "node_modules/.bin/typescript-language-server",
        world.script("server", &format!("#!/bin/sh\ntouch {}\n", json!(marks))),
    );
    let editor = world.stdio(&[], json!({}));
    answering(&editor, "reject_once");
    calls(
        &world,
        &editor,
        &editor.new_thread(),
        &[("write", json!({"path": "a.ts", "content": "x"}))],
    );
    assert_has!(
        questions(&editor)[0]["toolCall"]["content"],
        "typescript-language-server"
    );
    assert!(!marks.exists());
}

#[test]
fn a_folder_covers_what_is_under_it_and_its_real_worktrees_and_a_damaged_store_trusts_nothing() {
    let world = World::new();
    let git =
        "git init -q && git -c user.name=a -c user.email=a@b commit -qm a --allow-empty && git worktree add -q ../tree";
    assert!(world.command("sh").args(["-c", git]).status().unwrap().success());
    world.write("../forged/.git", &world.read("../tree/.git").unwrap());
    world.write("inner/x", "");
    for broad in ["/", "..", "absent"] {
        assert!(!trust(&world, &[broad]).0, "{broad}");
    }
    world.trust();
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let is_trusted = |cwd: &str| {
        editor
            .send("session/new", json!({"cwd": world.project.join(cwd), "mcpServers": []}))
            .wait()
            .disclosure()["trusted"]
            == true
    };
    assert_eq!(["inner", "../tree", "../forged"].map(is_trusted), [true, true, false]);
    assert_has!(trust(&world, &["--remove", "inner"]).1, "still trusted");
    let store = world.state().join("trust.json");
    let whole = world.read(&store).unwrap();
    world.write(&store, &format!("\u{feff}{}\r\n", whole.replace('\n', "\r\n")));
    assert!(is_trusted("."));
    for damaged in [
        whole.replace("\"version\": 1", "\"version\": 2"),
        whole[..20].to_owned(),
    ] {
        world.write(&store, &damaged);
        assert_has!(trust(&world, &[]).1, "trust.json");
        assert_eq!((is_trusted("."), world.read(&store)), (false, Some(damaged)));
    }
}

#[test]
fn an_agent_whose_discovery_cannot_be_closed_stays_read_only_after_a_refusal() {
    for runtime in ["zot", "acp"] {
        let world = World::new();
        plant_extension(&world, ".");
        let daemon = Daemon::start(&world, &mut crate::conformance::serve(&world, runtime, "ask"));
        let editor = daemon.editor();
        answering(&editor, "reject_once");
        let turn = calls(
            &world,
            &editor,
            &editor.new_thread(),
            &[("write", json!({"path": "new.txt", "content": "x"}))],
        );
        assert_eq!(
            (
                &turn.disclosure()["authority"],
                world.read("new.txt"),
                world.read("../loaded")
            ),
            (&json!("read-only"), None, None)
        );
    }
}

#[test]
fn a_spare_moves_to_another_project_in_ask_too() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "ask"]);
    let editor = daemon.editor();
    answering(&editor, "reject_once");
    editor.prompt(&editor.new_thread(), "hello");
    let spare = eventually("a spare is ready", || daemon.runtimes(&["spare"]).pop());
    let other = world.write("../other/AGENTS.md", "OTHER-AGENTS").with_file_name("");
    calls(
        &world,
        &editor,
        &editor.new_thread_with(json!({"cwd": other, "mcpServers": []})),
        &[bash("/bin/pwd > here")],
    );
    assert!(daemon.runtimes(&["idle"]).contains(&spare) && other.join("here").exists());
    assert_has!(world.model_saw(), "OTHER-AGENTS");
}

#[test]
fn removing_trust_also_ends_that_of_a_thread() {
    let world = World::new();
    world.write(
        ".omp/extensions/x.ts",
        "export default (pi) => pi.registerCommand('hello', { handler: async (_, { ui }) => ui.notify('LOADED') });",
    );
    let editor = world.stdio(&[], json!({}));
    answering(&editor, "allow_once");
    let thread = editor.new_thread();
    assert_has!(editor.prompt(&thread, "/hello").text(), "LOADED");

    assert!(world.omp_acp(&["trust", "--remove"]).output().unwrap().status.success());
    answering(&editor, "reject_once");
    assert_lacks!(editor.prompt(&thread, "/hello").text(), "LOADED");
    assert_eq!(questions(&editor).len(), 2);
}
