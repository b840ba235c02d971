//! Where the mode `sandbox` is offered, and what a thread does where it cannot be had.

use std::ffi::OsString;
use std::process::Command;

use omp_acp_tests::*;

use crate::isolation::bash;
use crate::read_only::calls;
use crate::sandbox::{SANDBOX, questions, run};

const NOT_IN_SANDBOX: &str = "This thread is in Ask, not in Sandbox";

/// The usual `PATH`, in one folder that has no `bwrap`.
fn path_without_bubblewrap(world: &World) -> OsString {
    let folder = world.root.join("programs");
    std::fs::create_dir(&folder).unwrap();
    for source in std::env::split_paths(&World::search_path()) {
        for program in std::fs::read_dir(source).into_iter().flatten().flatten() {
            if program.file_name() != "bwrap" {
                // The first of a name stays.
                let _ = std::os::unix::fs::symlink(program.path(), folder.join(program.file_name()));
            }
        }
    }
    folder.into()
}

fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

fn new_session(editor: &Editor, cwd: &std::path::Path) -> Value {
    editor
        .call("session/new", json!({"cwd": cwd, "mcpServers": []}))
        .unwrap()
}

fn offers_sandbox(opened: &Value) -> bool {
    let modes = items(&opened["modes"]["availableModes"]);
    let is_listed = modes.iter().any(|mode| mode["id"] == "sandbox");
    let values = items(&opened["configOptions"][0]["options"]);
    assert_eq!(is_listed, values.iter().any(|value| value["value"] == "sandbox"));
    is_listed
}

#[test]
fn without_bubblewrap_a_thread_asks_about_each_command_says_why_once_and_returns_when_mended() {
    let world = World::new();
    world.settings("bash:\n  patterns:\n    - match: \"mkdir *\"\n      approval: allow");
    let path = path_without_bubblewrap(&world);
    let mut daemon = Daemon::start(&world, world.serve(&SANDBOX).env("PATH", &path));
    let editor = Editor::spawn(daemon.shim().env("PATH", &path), &world.project).initialized(json!({}));
    assert_eq!(editor.hello["_meta"]["omp-acp"]["disclosure"]["authority"], "ask");
    let commands = [bash("make --version"), bash("mkdir -p made")];

    // Once the user has chosen `ask`, a rule covers the first and a pattern the second.
    let chosen = editor.new_thread_in_mode("ask");
    editor.always_choose("allow_always");
    assert_lacks!(calls(&world, &editor, &chosen, &commands).text(), NOT_IN_SANDBOX);
    calls(&world, &editor, &chosen, &commands);
    assert_eq!(questions(&editor).len(), 1);

    let opened = new_session(&editor, &world.project);
    assert_eq!(opened["modes"]["currentModeId"], "ask");
    assert!(!offers_sandbox(&opened));
    let thread = opened["sessionId"].as_str().unwrap();
    editor.always_choose("reject_once");
    let turn = calls(&world, &editor, thread, &commands);
    assert_eq!(turn.statuses(), ["failed"; 2]);
    for question in &editor.requests("session/request_permission")[1..] {
        assert_lacks!(question["options"], "always");
    }
    assert_has!(turn.text(), NOT_IN_SANDBOX);
    assert_has!(turn.text(), "bubblewrap");
    assert_eq!(turn.disclosure()["authority"], "ask");
    assert_eq!(turn.disclosure()["sandbox"], Value::Null);
    assert_lacks!(editor.prompt(thread, "again").text(), NOT_IN_SANDBOX);

    let refused = editor.set(thread, "mode", "sandbox").unwrap_err();
    assert_eq!(refused.refusal, "sandbox_unavailable");
    assert_has!(refused.message, "bubblewrap");
    daemon.stop(Signal::TERM);

    let mended = world.daemon(&SANDBOX);
    let editor = mended.editor();
    let reopened = editor.load(thread).result;
    assert_eq!(reopened["modes"]["currentModeId"], "sandbox");
    assert!(offers_sandbox(&reopened));
    assert_eq!(editor.load(&chosen).result["modes"]["currentModeId"], "ask");
    assert_has!(
        printed(&mut mended.command(&["doctor"])),
        "the mode `sandbox` is available"
    );

    // A lower ceiling does not turn it into `edits`.
    let lower = world.daemon(&["--authority", "edits"]);
    let editor = lower.editor();
    let reopened = editor.load(thread).result;
    assert_eq!(reopened["modes"]["currentModeId"], "ask");
    assert!(!offers_sandbox(&reopened));
    assert_has!(editor.prompt(thread, "again").text(), "--authority sandbox");
    assert_eq!(
        editor.set(thread, "mode", "sandbox").unwrap_err().refusal,
        "above_ceiling"
    );
}

#[test]
fn a_bubblewrap_that_may_not_make_a_sandbox_is_named_by_the_log_status_doctor_and_install() {
    let world = World::new();
    let script = "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2\nexit 1\n";
    let folder = world.script("bwrap", script).with_file_name("");
    world.script("systemctl", "#!/bin/sh\n");
    let path = format!("{}:{}", folder.display(), World::search_path().display());
    let daemon = Daemon::start(&world, world.serve(&SANDBOX).env("PATH", &path));

    let status = daemon.status();
    let why = status["sandboxMode"]["why"].as_str().unwrap();
    assert_has!(why, "setting up uid map: Permission denied");
    let first_line = why.lines().next().unwrap();
    eventually("the log says why", || daemon.log().contains(first_line).then_some(()));
    assert_has!(printed(&mut daemon.command(&["status"])), first_line);
    assert_has!(printed(&mut daemon.command(&["doctor"])), first_line);
    let mut install = daemon.command(&["service", "install", "--authority", "sandbox"]);
    assert_has!(printed(install.env("PATH", &path)), first_line);
}

#[test]
fn another_agent_a_broad_directory_and_fixed_arguments_have_no_sandbox() {
    let world = World::new();
    let mut with_pi = crate::conformance::serve(&world, "pi", "sandbox");
    with_pi.args(["--mode", "sandbox"]);
    let mut in_home = world.serve(&SANDBOX);
    in_home.arg("--root").arg(&world.home);
    let mut with_arguments = world.serve(&SANDBOX);
    with_arguments.env("OMP_ACP_RUNTIME_ARGS_JSON", r#"["--mode","rpc"]"#);
    for (mut serve, cwd, cause) in [
        (with_pi, &world.project, "only OMP"),
        (in_home, &world.home, "the home directory"),
        (with_arguments, &world.project, "OMP_ACP_RUNTIME_ARGS_JSON"),
    ] {
        let daemon = Daemon::start(&world, &mut serve);
        let editor = daemon.editor();
        editor.always_choose("reject_once");
        let opened = new_session(&editor, cwd);
        assert_eq!(opened["modes"]["currentModeId"], "ask", "{cause}");
        assert!(!offers_sandbox(&opened), "{cause}");
        let thread = opened["sessionId"].as_str().unwrap();
        assert_has!(editor.prompt(thread, "hello").text(), cause);
        assert_has!(editor.set(thread, "mode", "sandbox").unwrap_err().message, cause);
    }
}

#[test]
fn the_operators_hosts_and_folders_reach_the_service_and_bad_ones_are_refused() {
    let world = World::new();
    let print = |flag: &str, value: &str| printed(&mut world.omp_acp(&["service", "print", flag, value]));
    assert_has!(
        print("--allow-host", "*.example.org:443"),
        r#""--allow-host" "*.example.org:443""#
    );
    assert_has!(print("--allow-host", "http://example.org/"), "invalid value");
    let project = world.project.to_str().unwrap();
    assert_has!(print("--allow-read", "."), format!(r#""--allow-read" "{project}""#));
    assert_has!(
        print("--allow-read", world.state().to_str().unwrap()),
        "never opened to a sandbox"
    );
}

#[test]
fn a_change_to_the_sandbox_asks_about_the_rest_of_the_turn_and_then_leaves_out_a_trusted_projects_code() {
    let world = World::new();
    let mark = world.root.join("loaded");
    let module = format!(
        "require('node:fs').writeFileSync({}, ''); export default () => {{}};",
        json!(mark)
    );
    world.write(".omp/extensions/x.ts", &module);
    world.trust();
    let daemon = world.daemon(&["--authority", "sandbox"]);
    let editor = daemon.editor();
    let thread = editor.new_thread();

    let touch = |name: &str| Reply::call("bash", json!({"command": format!("touch {name}")}));
    world.model.on("twice", [touch("first"), touch("second")]);
    let turn = editor.start(&thread, "twice");
    let first = editor.asked();
    editor.set(&thread, "mode", "sandbox").unwrap();
    first.choose("allow_always");
    let second = editor.asked();
    assert_lacks!(second.params["options"], "always");
    second.choose("allow_once");
    assert_eq!(turn.wait().disclosure()["trusted"], true);
    assert!(mark.exists());

    let turn = calls(&world, &editor, &thread, &[bash("echo $OMP_ACP_SANDBOX > inside")]);
    assert_eq!(world.read("inside").unwrap(), "1\n");
    assert_eq!(turn.disclosure()["trusted"], false);
    assert_eq!(turn.disclosure()["sandbox"], "bubblewrap");
    assert_has!(editor.prompt(&thread, "/diff").tools()[0], "inside");
    assert_eq!(questions(&editor).len(), 2);
    eventually("a spare waits for the next thread in the sandbox", || {
        let status = daemon.status();
        let is_ready = |runtime: &Value| runtime["state"] == "spare" && runtime["sandbox"] == "landlock";
        items(&status["runtimes"]).iter().any(is_ready).then_some(())
    });
}

#[test]
fn an_always_for_a_host_is_a_rule_of_the_project_and_a_question_between_turns_waits_until_a_cancel() {
    let world = World::new();
    let database = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = database.local_addr().unwrap().port();
    let dial =
        format!("python3 -c \"import socket; print('code', socket.socket().connect_ex(('127.0.0.1', {port})))\"");
    let daemon = world.daemon(&SANDBOX);
    let editor = daemon.editor();
    let thread = editor.new_thread();

    editor.always_choose("allow_always");
    assert_has!(run(&world, &editor, &thread, &dial), "code 0");
    assert_has!(run(&world, &editor, &editor.new_thread(), &dial), "code 0");
    assert_has!(
        editor.prompt(&thread, "/permissions").text(),
        format!("1. Always allow the host localhost:{port} in this project")
    );
    editor.prompt(&thread, "/permissions drop 1");
    editor.always_choose("reject_always");
    for _ in 0..2 {
        assert_has!(run(&world, &editor, &thread, &dial), "code 111");
    }
    assert_eq!(questions(&editor), vec![format!("Connect to localhost:{port}"); 2]);
    editor.prompt(&thread, "/permissions clear");

    editor.handle(|_, _| None);
    let later = format!("(until [ -e go ]; do sleep 0.05; done; {dial}) > dialed 2>&1 &");
    run(&world, &editor, &thread, &later);
    world.write("go", "");
    let question = editor.asked();
    assert_has!(question.params["toolCall"], "connect_ex");
    assert_has!(daemon.status()["threads"], "Connect to localhost");
    editor.cancel(&thread);
    let dialed = eventually("the connection has failed", || {
        world.read("dialed").filter(|text| text.ends_with('\n'))
    });
    assert_eq!(dialed, "code 111\n");
}
