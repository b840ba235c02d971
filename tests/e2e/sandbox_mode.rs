//! Where no sandbox can be had, a thread that is given that mode is in `ask`, and says why.

use omp_acp_tests::*;

use crate::isolation::bash;
use crate::read_only::calls;

const SANDBOX: [&str; 4] = ["--authority", "sandbox", "--mode", "sandbox"];
const NOT_IN_SANDBOX: &str = "This thread is in Ask, not in Sandbox";

#[test]
fn a_thread_in_the_mode_sandbox_is_in_ask_says_why_once_and_asks_about_each_command() {
    let world = World::new();
    let script = "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2\nexit 1\n";
    let mut path = world.script("bwrap", script).with_file_name("").into_os_string();
    path.extend([":".as_ref(), World::search_path().as_os_str()]);
    let mut daemon = Daemon::start(&world, world.serve(&SANDBOX).env("PATH", path));
    let editor = daemon.editor();
    let questions = || editor.requests("session/request_permission");
    let command = [bash("mkdir -p made")];

    // Once the user has chosen `ask`, a rule counts.
    let chosen = editor.new_thread_in_mode("ask");
    editor.always_choose("allow_always");
    assert_lacks!(calls(&world, &editor, &chosen, &command).text(), NOT_IN_SANDBOX);
    calls(&world, &editor, &chosen, &command);
    assert_eq!(questions().len(), 1);

    let opened = editor.call("session/new", json!({"cwd": world.project, "mcpServers": []}));
    let opened = opened.unwrap();
    assert_eq!(opened["modes"]["currentModeId"], "ask");
    assert_has!(opened["modes"]["availableModes"], "edits");
    assert_lacks!(opened["modes"]["availableModes"], "sandbox");
    let thread = opened["sessionId"].as_str().unwrap();
    editor.always_choose("reject_once");
    let turn = calls(&world, &editor, thread, &command);
    assert_eq!(turn.statuses(), ["failed"]);
    assert_lacks!(questions()[1]["options"], "always");
    assert_has!(turn.text(), NOT_IN_SANDBOX);
    assert_has!(
        turn.text(),
        if cfg!(target_os = "linux") {
            "Permission denied"
        } else {
            "Linux"
        }
    );
    assert_eq!(turn.disclosure()["authority"], "ask");
    assert_lacks!(editor.prompt(thread, "again").text(), NOT_IN_SANDBOX);

    // An editor may send the mode that was last picked.
    editor.set(&chosen, "mode", "edits").unwrap();
    editor.set(&chosen, "mode", "sandbox").unwrap();
    let turn = editor.prompt(&chosen, "again");
    assert_has!(turn.text(), NOT_IN_SANDBOX);
    assert_eq!(turn.disclosure()["authority"], "ask");
    daemon.stop(Signal::TERM);

    // Its record keeps the mode, and a lower ceiling does not turn that into `edits`.
    let lower = world.daemon(&["--authority", "edits", "--mode", "edits"]);
    let editor = lower.editor();
    assert_eq!(editor.load(thread).result["modes"]["currentModeId"], "ask");
    assert_has!(editor.prompt(thread, "again").text(), NOT_IN_SANDBOX);
}

#[test]
fn an_earlier_sandboxes_files_outlast_their_thread() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "ask"]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    let stored = ["sandboxes", "aside"].map(|folder| world.state().join(folder).join(&thread).join("work"));
    for file in &stored {
        world.write(file, "kept");
    }
    editor.call("session/delete", json!({"sessionId": thread})).unwrap();
    for file in &stored {
        assert_eq!(world.read(file).unwrap(), "kept");
    }
}

#[test]
fn the_home_directory_is_never_copied() {
    let world = World::new();
    let daemon = world.daemon(&SANDBOX);
    let editor = daemon.editor();
    editor.always_choose("reject_once");
    let thread = editor.new_thread_with(json!({"cwd": world.home}));
    assert_has!(editor.prompt(&thread, "hello").text(), NOT_IN_SANDBOX);
}
