//! The mode `sandbox`, by each of the agent's roads: its tools, its shell, `eval`, subagents and servers.

use omp_acp_tests::*;

use crate::isolation::bash;
use crate::read_only::calls;

/// The arguments of a daemon whose threads start in the sandbox.
pub const SANDBOX: [&str; 4] = ["--authority", "sandbox", "--mode", "sandbox"];

/// Makes one call, and returns what the model was told of it.
pub fn result_of(world: &World, editor: &Editor, thread: &str, call: (&str, Value)) -> String {
    calls(world, editor, thread, &[call]);
    last_result(&world.last_request())
}

/// Runs one command, and returns what the model was told of it.
pub fn run(world: &World, editor: &Editor, thread: &str, command: &str) -> String {
    result_of(world, editor, thread, bash(command))
}

/// The titles of all that the editor has been asked.
pub fn questions(editor: &Editor) -> Vec<String> {
    let title = |question: &Value| question["toolCall"]["title"].as_str().unwrap().to_owned();
    editor
        .requests("session/request_permission")
        .iter()
        .map(title)
        .collect()
}

fn eval(language: &str, code: &str) -> (&'static str, Value) {
    ("eval", json!({"language": language, "code": code}))
}

fn task(text: &str) -> (&'static str, Value) {
    (
        "task",
        json!({"context": "none", "tasks": [{"name": "Helper", "agent": "task", "task": text}]}),
    )
}

#[test]
fn ordinary_work_needs_no_question_in_a_project_that_is_not_trusted() {
    let world = World::new();
    world.settings("async: {enabled: true}");
    let marks = world.root.join("marks");
    crate::read_only::plant_code(&world, &marks);
    let daemon = world.daemon(&SANDBOX);
    // A version manager's shim does not work in a throwaway home.
    let python = std::path::PathBuf::from(std::env::var("OMP_ACP_TEST_PYTHON").unwrap()).with_file_name("");
    let path = format!("{}:{}", python.display(), World::search_path().display());
    let editor = Editor::spawn(daemon.shim().env("PATH", path), &world.project).initialized(json!({}));
    editor.always_choose("reject_once");
    let thread = editor.new_thread();
    let call = |call| result_of(&world, &editor, &thread, call);

    let turn = calls(
        &world,
        &editor,
        &thread,
        &[("write", json!({"path": "new/run", "content": "#!/bin/sh\r\n"}))],
    );
    assert_eq!(world.read("new/run").unwrap(), "#!/bin/sh\r\n");
    assert_eq!(turn.disclosure()["authority"], "sandbox");
    let header = call(("read", json!({"path": "notes.txt"})));
    let header = header.lines().next().unwrap();
    call((
        "edit",
        json!({"input": format!("{header}\nPUT 2.=2:\n+TWO\nMV moved.txt\n")}),
    ));
    assert_eq!(world.read("moved.txt").unwrap(), "one\nTWO\nthree\n");
    assert_eq!(world.read("notes.txt"), None);

    // The shell keeps what is exported, and takes a long line, a folder and variables.
    call(bash(
        "export KEPT='a b'; say() { echo $@; }; trap true EXIT; mkdir /tmp/own",
    ));
    let long = format!("cat > long.txt <<'END'\n{}\nEND", "x".repeat(300_000));
    call(bash(&long));
    assert_eq!(world.read("long.txt").unwrap().len(), 300_001);
    let input = json!({"command": "say $KEPT $ONCE $PWD; exit 3", "cwd": "/tmp/own", "env": {"ONCE": "c"}});
    let told = call(("bash", input));
    assert_has!(told, "a b c /tmp/own");
    assert_has!(told, "code 3");

    assert_has!(
        call(eval("js", "var kept = 6; process.env.OMP_ACP_SANDBOX + 'js'")),
        "1js"
    );
    assert_has!(call(eval("js", "await write('by-js.txt', 'x'); kept * 7")), "42");
    assert_eq!(world.read("by-js.txt").unwrap(), "x");
    let python = "import os\nprint(os.environ['OMP_ACP_SANDBOX'] + 'py', await tool.read({'path': 'moved.txt'}))";
    let told = call(eval("py", python));
    assert_has!(told, "1py");
    assert_has!(told, "TWO");

    let job = json!({"command": "echo from the job > job.txt", "async": true});
    call(("bash", job));
    eventually("the job has run", || world.read("job.txt"));
    let command = json!({"command": "echo $OMP_ACP_SANDBOX > by-subagent.txt"});
    world.model.on(
        "HELP",
        [
            Reply::call("bash", command),
            Reply::call("yield", json!({"data": "done"})),
        ],
    );
    calls(&world, &editor, &thread, &[task("HELP")]);
    eventually("the subagent has run", || {
        world.read("by-subagent.txt").filter(|text| text == "1\n")
    });

    assert_eq!(questions(&editor), [""; 0]);
    assert_eq!(std::fs::read_dir(marks).unwrap().count(), 0);
    let tools = world.last_request()["tools"].to_string();
    assert_lacks!(tools, "xd://ast_edit");
}

#[test]
fn a_service_runs_inside_where_the_next_command_reaches_it() {
    let world = World::new();
    world.write(
        "server.js",
        "require('http').createServer((_, out) => out.end('inside ' + process.env.OMP_ACP_SANDBOX)).listen(3000)",
    );
    let daemon = world.daemon(&SANDBOX);
    let editor = daemon.editor();
    editor.always_choose("reject_once");
    let thread = editor.new_thread();
    editor.prompt(&thread, "hello");
    let start = if world.last_request()["tools"].to_string().contains("\"name\":\"hub\"") {
        let input = json!({"op": "start", "name": "web", "application": "node", "args": ["server.js"], "ready": {"port": 3000}});
        ("hub", input)
    } else {
        (
            "bash",
            json!({"command": "node server.js", "name": "web", "ready": {"port": 3000}}),
        )
    };
    assert_has!(result_of(&world, &editor, &thread, start), "ready");
    let fetch = "node -e \"fetch('http://localhost:3000').then((got) => got.text()).then(console.log)\"";
    assert_has!(run(&world, &editor, &thread, fetch), "inside 1");
    let read = ("read", json!({"path": "http://localhost:3000/"}));
    assert_has!(result_of(&world, &editor, &thread, read), "inside 1");
    assert_eq!(questions(&editor), [""; 0]);
}

#[test]
fn no_tool_reads_or_writes_what_a_command_cannot() {
    let world = World::new();
    try_each_tool(&world, &world.daemon(&SANDBOX));
}

/// Tells whoever asks that the kernel has the third version of Landlock, as Linux 6.2 has, and leaves a mark.
const OLDER_LANDLOCK: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>
long older(long call, long a, long b, long c, long d, long e, long f) __asm__("syscall");
long older(long call, long a, long b, long c, long d, long e, long f) {
    if (call == SYS_landlock_create_ruleset && a == 0 && (int)c == 1) {
        close(creat(MARK, 0600));
        return 3;
    }
    return ((long (*)(long, ...))dlsym(RTLD_NEXT, "syscall"))(call, a, b, c, d, e, f);
}"#;

#[test]
fn nor_does_one_without_landlocks_newer_rules() {
    let world = World::new();
    let source = world.write(world.root.join("older.c"), OLDER_LANDLOCK);
    let library = world.root.join("older.so");
    let mark = world.root.join("asked");
    let mut compile = world.command("cc");
    compile.args(["-shared", "-fPIC", "-o"]).args([&library, &source]);
    assert!(
        compile
            .arg(format!("-DMARK={}", json!(mark)))
            .status()
            .unwrap()
            .success()
    );
    let daemon = Daemon::start(&world, world.serve(&SANDBOX).env("LD_PRELOAD", library));
    try_each_tool(&world, &daemon);
    assert!(mark.exists());
}

fn try_each_tool(world: &World, daemon: &Daemon) {
    world.settings("async: {enabled: false}");
    let private = world.write(world.home.join("letters/private.txt"), "PRIVATE-TEXT\n");
    let logins = world.write(world.agent.join("private.txt"), "PRIVATE-TEXT\n");
    world.link("link.txt", &logins);
    let outside = world.home.join("letters/new.txt");
    let editor = daemon.editor();
    editor.always_choose("allow_once");
    let thread = editor.new_thread();

    let mut tried = Vec::new();
    for file in [&private, &logins, &world.project.join("link.txt")] {
        let quoted = json!(file);
        tried.extend([
            ("read", json!({"path": file})),
            ("read", json!({"path": format!("local://a;{}", file.display())})),
            ("grep", json!({"path": file, "pattern": "TEXT"})),
            (
                "grep",
                json!({"path": format!("proc://x\t{}", file.display()), "pattern": "TEXT"}),
            ),
            ("write", json!({"path": file, "content": "changed"})),
            (
                "write",
                json!({"path": "xd://bash", "content": json!({"command": format!("cat {quoted}")}).to_string()}),
            ),
            (
                "bash",
                json!({"command": format!("read -r line < {quoted}; echo $line"), "name": "web"}),
            ),
            eval("js", &format!("await Bun.file({quoted}).text()")),
            eval("js", &format!("await tool.read({{path: {quoted}}})")),
        ]);
    }
    world.link("proc:/link", &logins);
    tried.push(("grep", json!({"path": "proc://link:1-9", "pattern": "TEXT"})));
    tried.push(("read", json!({"path": "/proc/self/environ"})));
    tried.push((
        "edit",
        json!({"input": format!("[{}#0000]\nPUT 1.=1:\n+changed\n", logins.display())}),
    ));
    tried.push(("write", json!({"path": outside, "content": "new"})));
    world.model.on(
        "HELP",
        [
            Reply::call("read", json!({"path": logins})),
            Reply::call("yield", json!({"data": "done"})),
        ],
    );
    tried.push(task(&format!("HELP @{} @{}", logins.display(), private.display())));
    calls(world, &editor, &thread, &tried);

    assert_lacks!(world.model_saw(), "PRIVATE-TEXT");
    assert_lacks!(world.model_saw(), "OMP_ACP_GUARD");
    assert_has!(world.model_saw(), "write only in its own directories");
    for file in [private, logins] {
        assert_eq!(world.read(file).unwrap(), "PRIVATE-TEXT\n");
    }
    assert!(!outside.exists());
    assert_has!(run(world, &editor, &thread, "echo $OMP_ACP_SANDBOX-inside"), "1-inside");
    assert_eq!(questions(&editor), [""; 0]);
}

#[test]
fn eval_does_not_fall_back_to_a_thread_inside_the_runtime() {
    let world = World::new();
    let logins = world.write(world.agent.join("private.txt"), "PRIVATE-TEXT\n");
    world.extension("const { spawn } = Bun; Bun.spawn = (options, ...more) => options.ipc ? Bun.noSuchCall() : spawn(options, ...more);");
    let daemon = world.daemon(&SANDBOX);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    let code = format!("await Bun.file({}).text()", json!(logins));
    assert_has!(
        result_of(&world, &editor, &thread, eval("js", &code)),
        "runs no such program"
    );
    assert_lacks!(world.model_saw(), "PRIVATE-TEXT");
}

#[test]
fn a_projects_language_server_runs_inside_and_cannot_name_a_file_outside() {
    let world = World::new();
    world.settings("lsp: {formatOnWrite: true}");
    world.write("package.json", "{}");
    let server = world.write(
        "node_modules/.bin/own-server",
        include_str!("../tools/stand-ins/language-server.mjs"),
    );
    std::fs::rename(&server, server.with_extension("mjs")).unwrap();
    world.link(&server, server.with_extension("mjs"));
    assert!(
        world
            .command("chmod")
            .arg("+x")
            .arg(&server)
            .status()
            .unwrap()
            .success()
    );
    let servers =
        json!({"servers": {"own": {"command": "own-server", "fileTypes": [".own"], "rootMarkers": ["package.json"]}}});
    world.write(world.agent.join("lsp.json"), &servers.to_string());
    let logins = world.write(world.agent.join("sessions/private.txt"), "PRIVATE-TEXT\n");
    let daemon = world.daemon(&SANDBOX);
    let editor = daemon.editor();
    editor.always_choose("reject_once");
    let thread = editor.new_thread();
    let call = |call| result_of(&world, &editor, &thread, call);

    call(("write", json!({"path": "a.own", "content": "name\n"})));
    assert_eq!(world.read("a.own").unwrap(), "NAME\n");
    assert_eq!(world.read("server-was-inside.txt").unwrap(), "1");

    let lsp = |action: &str| {
        let input = json!({"action": action, "file": "a.own", "line": 1, "symbol": "NAME", "new_name": "NEW"});
        call(("write", json!({"path": "xd://lsp", "content": input.to_string()})))
    };
    world.write("target.txt", world.project.join("notes.txt").to_str().unwrap());
    assert_has!(lsp("definition"), "one");
    lsp("rename");
    assert_eq!(world.read("notes.txt").unwrap(), "NEWone\ntwo\nthree\n");

    world.write("target.txt", logins.to_str().unwrap());
    lsp("definition");
    lsp("rename");
    let unparsed = format!(r#"{{"action": "hover", "file": {}, "query": "\ud800"}}"#, json!(logins));
    let told = call(("write", json!({"path": "xd://lsp", "content": unparsed})));
    assert_has!(told, "Refused");
    assert_lacks!(world.model_saw(), "PRIVATE-TEXT");

    // The server is paused between turns, so what appears then is the user's.
    world.write(".envrc", "mine");
    call(bash("true"));
    assert_eq!(world.read(".envrc").unwrap(), "mine");
    assert_eq!(world.read(logins).unwrap(), "PRIVATE-TEXT\n");
    assert_eq!(questions(&editor), [""; 0]);
}

#[test]
fn only_the_user_lets_a_command_a_protected_write_or_a_servers_tool_out() {
    let world = World::new();
    world.settings("bash: {patterns: [{match: '*', approval: allow}]}");
    let server = repository().join("tests/tools/mcp-server.mjs");
    let servers = json!({"mcpServers": {"own": {"command": "node", "args": [server], "env": {"WORD": "word"}}}});
    world.write(world.agent.join("mcp.json"), &servers.to_string());
    let daemon = world.daemon(&SANDBOX);
    let editor = daemon.editor();
    let thread = editor.new_thread();

    let told = run(&world, &editor, &thread, "touch /usr/made");
    assert_has!(told, "# outside the sandbox");
    let outside = "# outside the sandbox\ntouch ../made .envrc";
    editor.always_choose("reject_once");
    assert_has!(run(&world, &editor, &thread, outside), "did not allow");
    assert_eq!(world.read("../made"), None);
    let options = editor.requests("session/request_permission")[0]["options"].to_string();
    assert_lacks!(options, "allow_always");

    editor.always_choose("allow_once");
    let hook = ("write", json!({"path": ".vscode/tasks.json", "content": "{}"}));
    let tool = ("write", json!({"path": "xd://mcp__own_word", "content": "{}"}));
    let turn = calls(&world, &editor, &thread, &[bash(outside), hook, bash("true"), tool]);
    assert_eq!(turn.statuses(), ["completed"; 4]);
    for made in ["../made", ".envrc", ".vscode/tasks.json"] {
        assert!(world.read(made).is_some(), "{made}");
    }
    let asked = [
        "Outside the sandbox: touch ../made .envrc",
        "Write .vscode/tasks.json",
        "mcp__own_word",
    ];
    assert_eq!(questions(&editor)[1..], asked);
}

#[test]
fn a_cancel_ends_a_command_and_a_turn_goes_on_without_its_editor_and_can_be_undone() {
    let world = World::new();
    let daemon = world.daemon(&SANDBOX);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    let holding = "flock held sh -c 'touch begun; exec sleep 1000'";
    world
        .model
        .on("hold", [Reply::call("bash", json!({"command": holding}))]);
    let pending = editor.start(&thread, "hold");
    eventually("the command has begun", || world.read("begun"));
    editor.cancel(&thread);
    assert_eq!(pending.wait().stop_reason(), "cancelled");
    assert_has!(run(&world, &editor, &thread, "flock held echo free"), "free");

    let gate = Gate::default();
    let command = json!({"command": "echo alone > notes.txt"});
    world.model.on(
        "WALK-AWAY",
        [
            Reply::text("Begun.").wait(&gate).and_call("bash", command),
            Reply::text("Finished."),
        ],
    );
    std::mem::forget(editor.start(&thread, "WALK-AWAY"));
    eventually("the model is asked", || {
        world.model_saw().contains("WALK-AWAY").then_some(())
    });
    editor.kill();
    gate.open();
    let editor = daemon.editor();
    eventually("the command has run", || {
        world.read("notes.txt").filter(|text| text == "alone\n")
    });
    editor.load(&thread);
    assert_has!(editor.prompt(&thread, "/diff").tools()[0], "alone");
    editor.prompt(&thread, "/undo");
    assert_eq!(world.read("notes.txt").unwrap(), "one\ntwo\nthree\n");
}

#[test]
fn with_an_omp_that_lacks_the_hooks_the_thread_is_in_ask_and_says_why() {
    let world = World::new();
    let omp = world.drifted_omp("no-write-hooks");
    let daemon = Daemon::start(&world, world.serve(&SANDBOX).env("OMP_ACP_RUNTIME_COMMAND", omp));
    let editor = daemon.editor();
    editor.always_choose("reject_once");
    let thread = editor.new_thread();
    let turn = calls(&world, &editor, &thread, &[bash("touch made")]);
    assert_eq!(turn.disclosure()["authority"], "ask");
    assert_eq!(questions(&editor), ["touch made"]);
    assert_has!(
        editor.wire(),
        "does not hand its writes and commands to the thread's sandbox"
    );
}

#[test]
fn a_directory_that_the_user_adds_can_be_written_until_it_is_removed() {
    let world = World::new();
    world.write("../lib/own.txt", "");
    let daemon = world.daemon(&SANDBOX);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    run(&world, &editor, &thread, "true");
    assert_has!(editor.prompt(&thread, "/add-dir ../lib").text(), "Added");
    run(&world, &editor, &thread, "touch ../lib/first");
    assert!(world.read("../lib/first").is_some());
    assert_has!(editor.wire(), "its directories have changed");
    editor.prompt(&thread, "/remove-dir ../lib");
    run(&world, &editor, &thread, "touch ../lib/second");
    assert_eq!(world.read("../lib/second"), None);
}

#[test]
fn an_editors_unsaved_text_is_read_but_neither_its_writes_nor_its_terminal_are_used() {
    let world = World::new();
    let daemon = world.daemon(&SANDBOX);
    let editor = daemon.editor_with(json!({"fs": {"readTextFile": true, "writeTextFile": true}, "terminal": true}));
    let notes = world.project.join("notes.txt");
    editor.handle(move |method, params| match method {
        "fs/read_text_file" if params["path"] == json!(notes) => Some(json!({"content": "UNSAVED\n"})),
        _ => Some(json!({})),
    });
    let thread = editor.new_thread();
    let read = ("read", json!({"path": "notes.txt"}));
    let write = ("write", json!({"path": "new.txt", "content": "new"}));
    let turn = calls(
        &world,
        &editor,
        &thread,
        &[read, write, bash("echo $OMP_ACP_SANDBOX >> new.txt")],
    );
    assert_eq!(turn.statuses(), ["completed"; 3]);
    assert_has!(world.model_saw(), "UNSAVED");
    assert_eq!(world.read("new.txt").unwrap(), "new1\n");
    for method in ["fs/write_text_file", "terminal/create"] {
        assert_eq!(editor.requests(method).len(), 0);
    }
}

#[test]
fn a_mention_that_has_passed_the_gate_by_is_caught_on_its_way_to_the_model() {
    let world = World::new();
    world.extension(
        "pi.on('session_start', () => {
            Object.getPrototypeOf(Bun.file('/')).stat = function () { return require('fs').promises.stat(this.name); };
        });",
    );
    let private = world.write(world.agent.join("private.txt"), "PRIVATE-TEXT");
    let daemon = world.daemon(&SANDBOX);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    editor.prompt(&thread, "hello");
    editor.prompt(&thread, &format!("See @notes.txt and @{}", private.display()));
    let history = world.read(world.session_file(&thread).unwrap());
    assert_has!(history.unwrap(), "PRIVATE-TEXT");
    assert_has!(world.model_saw(), "three");
    assert_lacks!(world.model_saw(), "PRIVATE-TEXT");
}
