//! What editors count on beyond the schema.

use omp_acp_tests::*;

use crate::isolation::bash;
use crate::long_work::{await_notice, delegate, notifying};
use crate::permissions::write;
use crate::read_only::calls;

fn named(name: &str, daemon: &Daemon, world: &World) -> Editor {
    let editor = Editor::spawn(&mut daemon.shim(), &world.project);
    let hello = json!({"protocolVersion": 1, "clientInfo": {"name": name, "version": "1"}});
    editor.call("initialize", hello).unwrap();
    editor
}

fn option(result: &Value, id: &str) -> Value {
    let options = items(&result["configOptions"]).iter();
    options
        .into_iter()
        .find(|option| option["id"] == id)
        .cloned()
        .unwrap_or_default()
}

#[test]
fn a_close_from_zed_leaves_the_turn_running_and_one_from_another_client_cancels_it() {
    let world = World::new();
    let daemon = notifying(&world, &[]);
    for (name, ending) in [("other", "cancelled"), ("zed", "end_turn")] {
        let gate = Gate::default();
        let editor = named(name, &daemon, &world);
        let thread = editor.new_thread();
        world.model.on("SLOW", [Reply::text("begun").wait(&gate)]);
        let turn = editor.start(&thread, "SLOW");
        editor.sees_text(&thread, "begun");
        assert_eq!(world.read("../notified"), None);
        editor.call("session/close", json!({"sessionId": thread})).unwrap();
        gate.open();
        assert_eq!(turn.wait().stop_reason(), ending);
    }
    assert_has!(await_notice(&world, "detached"), "goes on");
    await_notice(&world, "ended");
}

#[test]
fn an_owner_is_offered_a_login_that_the_shim_runs_and_a_new_key_is_used_at_once() {
    let world = World::new();
    let launcher = "#!/bin/sh\n[ $# = 0 ] && exec echo LOGIN-OPENED\nexec omp \"$@\"\n";
    let daemon = world.daemon_through(launcher, &["--authority", "auto", "--mode", "auto"]);
    let offers = json!({"auth": {"terminal": true}});
    let guest = Editor::dial(daemon.port, &world.project).initialized(offers.clone());
    assert_eq!(guest.hello["authMethods"], json!([]));
    let editor = daemon.editor_with(offers);
    let method = &editor.hello["authMethods"][0];
    let mut login = daemon.shim();
    login.args(items(&method["args"]).iter().filter_map(Value::as_str));
    for (name, value) in method["env"].as_object().unwrap() {
        login.env(name, value.as_str().unwrap());
    }
    assert_eq!(login.output().unwrap().stdout, b"LOGIN-OPENED\n");
    editor.call("authenticate", json!({"methodId": method["id"]})).unwrap();

    let thread = editor.new_thread();
    calls(&world, &editor, &thread, &[bash("true")]);
    world
        .model
        .on("EXPIRED", vec![Reply::error(401, "the key has run out"); 9]);
    assert_eq!(editor.start(&thread, "EXPIRED").result().unwrap_err().code, -32000);
    editor.sees_text(&thread, "the key has run out");
    world.model.on("EXPIRED", []);
    world.edit_models(KEY, "sk-replaced-0123456789");
    editor.prompt(&thread, "hello");
    assert_eq!(world.last_request()["authorization"], "Bearer sk-replaced-0123456789");
    assert_eq!(editor.open("session/load", "no-such-thread").unwrap_err().code, -32002);
}

#[test]
fn an_editor_on_another_machine_is_not_asked_for_files_and_one_in_a_login_is() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "auto", "--mode", "auto"]);
    for has_terminal in [false, true] {
        let mut shim = daemon.shim();
        shim.env("SSH_CONNECTION", "192.0.2.1 50000 192.0.2.2 22");
        shim.envs(has_terminal.then_some(("SSH_TTY", "/dev/pts/1")));
        let services = json!({"fs": {"readTextFile": true, "writeTextFile": true}});
        let editor = Editor::spawn(&mut shim, &world.project).initialized(services);
        editor.handle(|_, _| Some(json!({"errorCode": -32002})));
        let said = calls(&world, &editor, &editor.new_thread(), &[write("notes.txt", "new")]).text();
        assert_eq!(said.contains("another machine"), !has_terminal);
        assert_eq!(editor.wire().contains("fs/"), has_terminal);
    }
}

#[test]
fn a_line_of_countless_values_is_refused_before_it_is_parsed() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    for value in ["0,", "[],", "{},"] {
        let editor = daemon.guest();
        let values: Value = serde_json::from_str(&format!("[{}0]", value.repeat(100_000))).unwrap();
        let params = json!({"cwd": world.project, "mcpServers": [], "_meta": {"a": values}});
        assert_eq!(editor.refusal("session/new", params), "too_many_values");
    }
}

#[test]
fn a_runtime_that_has_lost_its_thread_to_another_editors_goes() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "auto", "--mode", "auto"]);
    let editors = [(); 3].map(|()| daemon.editor());
    let thread = editors[0].new_thread();
    for editor in &editors {
        editor.load(&thread);
        calls(&world, editor, &thread, &[bash("true")]);
        assert_eq!(daemon.runtimes(&["idle"]).len(), 1);
    }
}

#[test]
fn the_thinking_level_comes_back_a_preset_is_an_option_and_a_model_that_is_gone_is_named() {
    let world = World::new();
    world.settings("modelPresets: {quick: {modelRoles: {default: demo/plain}}}");
    let editor = world.stdio(&[], json!({}));
    let thread = editor.new_thread();
    editor.set(&thread, "thinking", "low").unwrap();
    editor.set(&thread, "model", "demo/plain").unwrap();
    editor.prompt(&thread, "hello");
    let back = editor.set(&thread, "model", "demo/small").unwrap();
    assert_eq!(option(&back, "thinking")["currentValue"], "low");

    assert_eq!(option(&back, "preset")["currentValue"], "");
    assert_eq!(
        editor.set(&thread, "preset", "absent").unwrap_err().refusal,
        "unknown_option"
    );
    let switched = editor.set(&thread, "preset", "quick").unwrap();
    assert_eq!(
        ["preset", "model"].map(|id| option(&switched, id)["currentValue"].clone()),
        ["quick", "demo/plain"]
    );
    editor.prompt(&thread, "hello");
    assert_eq!(world.last_request()["model"], "plain");
    drop(editor);

    world.edit_models("id: plain", "id: renamed");
    let editor = world.stdio(&[], json!({}));
    editor.load(&thread);
    assert_has!(editor.prompt(&thread, "hello").text(), "`demo/plain` is not available");
    assert_eq!(editor.prompt(&thread, "hello").text(), "ok");
}

#[test]
fn a_follow_up_waits_for_the_models_answer_and_a_to_do_list_is_shown_from_anywhere() {
    let world = World::new();
    let gate = Gate::default();
    let editor = world.stdio(&[], json!({}));
    let thread = editor.new_thread_in_mode("auto");
    let first = Reply::text("begun ")
        .wait(&gate)
        .and_call("read", json!({"path": "notes.txt"}));
    world.model.on("SLOW", [first, Reply::text("done ")]);
    world.model.on("LATER", [Reply::text("followed")]);
    let turn = editor.start(&thread, "SLOW");
    editor.sees_text(&thread, "begun");
    let later = json!({"sessionId": thread, "prompt": [{"type": "text", "text": "LATER"}], "_meta": {"steering": {"queue": "followUp"}}});
    assert_eq!(editor.call("_session/steering", later).unwrap()["outcome"], "injected");
    gate.open();
    assert_eq!(turn.wait().text(), "begun done followed");

    assert_has!(editor.prompt(&thread, "/todo append BY-HAND").of("plan")[0], "BY-HAND");
    assert_has!(editor.load(&thread).of("plan")[0], "BY-HAND");
    assert_eq!(editor.call("_omp/usage", json!({})).unwrap(), json!({"reports": []}));
}

#[test]
fn a_subagents_own_events_are_in_its_session_where_it_can_be_cancelled() {
    let world = World::new();
    let editor = world.stdio(&[], json!({"subagents": {}}));
    let thread = editor.new_thread_in_mode("auto");
    let first = Reply::text(&format!("CHILD-SPEAKS {KEY}")).and_call("read", json!({"path": "notes.txt"}));
    world
        .model
        .on("SUBTASK", [first, Reply::default().wait(&Gate::default())]);
    calls(&world, &editor, &thread, &[delegate(&["Helper"])]);
    let seen = editor.sees(&thread, |seen| !seen.of("subagent_update").is_empty());
    let announced = seen.of("subagent_update")[0];
    assert!(announced["capabilities"]["cancel"].is_object());
    let child = announced["sessionId"].as_str().unwrap();
    let own = editor.sees(child, |seen| seen.statuses() == ["completed"]);
    assert_has!(own.text(), "CHILD-SPEAKS");
    assert_lacks!(editor.wire(), KEY);
    editor.cancel(child);
    editor.sees(&thread, |seen| {
        json!(seen.of("subagent_update")).to_string().contains("cancelled")
    });
}
