//! The shim, `ask`, and the agent on stdio.

use std::io::{Read, Write};
use std::process::Stdio;

use omp_acp_tests::*;

#[test]
fn with_no_daemon_the_shim_answers_initialize_with_how_to_start_one() {
    let world = World::new();
    let mut shim = world.daemon(&[]).shim();
    let editor = Editor::spawn(shim.stderr(Stdio::null()), &world.project);
    let failure = editor.call("initialize", json!({"protocolVersion": 1})).unwrap_err();
    assert_has!(failure.message, "OMP_ACP_SERVER=1 omp-acp serve");
    assert_eq!(editor.quit().code(), Some(1));
}

#[test]
fn the_shim_delivers_answers_after_a_half_close_and_exits_with_its_editor_in_mid_turn() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    let mut shim = daemon
        .shim()
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let initialize = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": 1}});
    let new = json!({"jsonrpc": "2.0", "id": 2, "method": "session/new", "params": {"cwd": world.project}});
    write!(shim.stdin.take().unwrap(), "{initialize}\n{new}").unwrap();
    let output = shim.wait_with_output().unwrap();
    assert!(output.status.success());
    assert_has!(String::from_utf8_lossy(&output.stdout), "sessionId");
    assert_lacks!(String::from_utf8_lossy(&output.stdout), "_omp-acp/");

    world.model.on("slow", [Reply::text("begun").wait(&Gate::default())]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    std::mem::forget(editor.start(&thread, "slow"));
    editor.sees_text(&thread, "begun");
    assert!(editor.quit().success());
}

#[test]
fn ask_puts_the_answer_on_stdout_and_tools_on_stderr_and_its_exit_code_tells_the_outcome() {
    let world = World::new();
    world.model.on(
        "read it",
        [
            Reply::thought("hmm").and_call("read", json!({"path": "notes.txt"})),
            Reply::text("Three lines."),
        ],
    );
    world.model.on("fail", [Reply::error(400, "no such thing")]);
    world.model.on("slow", [Reply::text("begun").wait(&Gate::default())]);
    let daemon = world.daemon(&[]);

    let answered = daemon.command(&["ask", "read it"]).output().unwrap();
    assert_eq!(
        (answered.status.code(), &*answered.stdout, &*answered.stderr),
        (Some(0), &b"Three lines.\n"[..], &b"> Read notes.txt\n"[..])
    );
    let failed = daemon
        .command(&["ask", "--shim", binary("omp-acp-shim").to_str().unwrap(), "fail"])
        .output()
        .unwrap();
    assert_eq!(failed.status.code(), Some(1));
    assert_has!(String::from_utf8_lossy(&failed.stderr), "no such thing");

    let mut slow = daemon
        .command(&["ask", "slow"])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    slow.stdout.as_mut().unwrap().read_exact(&mut [0; 5]).unwrap();
    signal(slow.id(), Signal::INT);
    assert_eq!(slow.wait().unwrap().code(), Some(130));
    assert_lacks!(daemon.status()["threads"], "running");
}

#[test]
fn on_stdio_it_is_the_same_agent_and_leaves_nothing_behind() {
    let world = World::new();
    let editor = world.stdio(&[], json!({"auth": {"terminal": true}}));
    assert_eq!(editor.hello["authMethods"][0]["id"], "omp-setup");
    assert_eq!(editor.hello["authMethods"][0]["args"], json!(["--terminal-login"]));
    editor.call("authenticate", json!({"methodId": "omp-setup"})).unwrap();
    world.model.on(
        "run",
        [Reply::call(
            "bash",
            json!({"command": "/bin/sh -c 'echo $$ > pid; exec sleep 600'"}),
        )],
    );
    let thread = editor.new_thread();
    let turn = editor.prompt(&thread, "hello");
    assert_eq!(
        turn.result["_meta"]["omp-acp"]["origin"],
        json!({"transport": "stdio", "peer": "owner", "client": "test"})
    );
    assert_eq!(
        (&turn.disclosure()["authority"], &turn.disclosure()["sandbox"]),
        (&json!("ask"), &Value::Null)
    );

    editor.always_choose("allow_once");
    std::mem::forget(editor.start(&thread, "run"));
    let command = eventually("the command runs", || world.read("pid")?.trim().parse().ok());
    assert!(editor.quit().success());
    assert!(!is_running(command));
    assert_eq!(world.stdio(&[], json!({})).hello["authMethods"], json!([]));
}

#[test]
fn the_three_runtime_variables_work_and_the_argument_list_is_refused_at_read_only() {
    let world = World::new();
    let moved = world.root.join("moved agent");
    std::fs::rename(&world.agent, &moved).unwrap();
    let launcher = world.script(
        "own-omp",
        "#!/bin/sh\necho \"$@\" > \"$HOME/arguments\"\nexec omp \"$@\"\n",
    );
    let variables = [
        ("OMP_ACP_RUNTIME_COMMAND", launcher.to_str().unwrap()),
        (
            "OMP_ACP_RUNTIME_ARGS_JSON",
            r#"["--mode", "rpc", "--model", "demo/plain"]"#,
        ),
        ("OMP_ACP_AGENT_DIR", moved.to_str().unwrap()),
    ];
    let editor = Editor::spawn(world.omp_acp(&[]).envs(variables), &world.project).initialized(json!({}));
    let thread = editor.new_thread();
    world.model.on(
        "write",
        [Reply::call("write", json!({"path": "new.txt", "content": "x"}))],
    );
    editor.always_choose("reject_once");
    assert_eq!(editor.prompt(&thread, "write").disclosure()["model"], "demo/plain");
    assert_eq!(
        (world.read("new.txt"), world.read("../arguments").unwrap()),
        (None, "--mode rpc --model demo/plain\n".to_owned())
    );
    assert_eq!(
        items(&editor.call("session/list", json!({})).unwrap()["sessions"]).len(),
        1
    );

    assert_eq!(
        editor.set(&thread, "mode", "read-only").unwrap_err().refusal,
        "runtime_args"
    );
    assert_eq!(
        world.serve(&[]).envs(variables).output().unwrap().status.code(),
        Some(78)
    );
}

#[test]
fn setup_checks_omp_and_the_model_and_terminal_login_opens_omp() {
    let world = World::fresh();
    let settings = world.read(world.agent.join("config.yml"));
    let ready = world.omp_acp(&["--setup"]).output().unwrap();
    assert!(ready.status.success());
    assert_has!(String::from_utf8_lossy(&ready.stdout), "demo/small");
    assert_eq!(
        (world.read(world.agent.join("config.yml")), world.state().exists()),
        (settings, false)
    );

    std::fs::remove_file(world.agent.join("models.yml")).unwrap();
    let unready = world.omp_acp(&["--setup"]).output().unwrap();
    assert!(!unready.status.success());
    assert_has!(String::from_utf8_lossy(&unready.stderr), "--terminal-login");

    let launcher = world.script("own-omp", "#!/bin/sh\necho \"opened with $# arguments\"\n");
    let login = world
        .omp_acp(&["--terminal-login"])
        .env("OMP_ACP_RUNTIME_COMMAND", launcher)
        .output()
        .unwrap();
    assert_eq!(login.stdout, b"opened with 0 arguments\n");
}
