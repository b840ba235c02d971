//! Secrets reach no client and no log. Everything else comes through as it is.

use omp_acp_tests::*;

const VARIABLE: &str = "env-secret-5d2c8e71";

#[test]
fn no_secret_reaches_the_editor_or_the_log_by_any_road() {
    let world = World::new();
    let secrets = [KEY, HEADER_VALUE, VARIABLE, &world.model.url()].map(str::to_owned);
    let all = secrets.join(" ");
    world.write("leak.txt", &all);
    let one_by_one = all.chars().fold(Reply::thought(&all), |reply, character| {
        reply.then(&character.to_string())
    });
    let todo = json!({"op": "init", "list": [{"phase": KEY, "items": [all]}]});
    let long_pattern = format!("{}{KEY}", "x".repeat(95));
    world.model.on(
        "leak",
        [one_by_one
            .and_call("read", json!({"path": "leak.txt"}))
            .and_call("todo", todo)
            .and_call("grep", json!({"pattern": long_pattern}))],
    );
    world
        .model
        .on("fail", [Reply::error(400, &format!("bad request with {all}"))]);
    let daemon = Daemon::start(
        &world,
        world
            .serve(&[])
            .env("SOME_API_KEY", VARIABLE)
            .env("OMP_ACP_LOG", "trace"),
    );
    let (editor, reader) = (daemon.editor(), daemon.editor());
    let thread = editor.new_thread();

    let turn = editor.prompt(&thread, &format!("{KEY} leak"));
    assert!(
        turn.text().starts_with("[redacted] [redacted] [redacted] [redacted]"),
        "{}",
        turn.text()
    );
    assert_has!(turn.tools()[0]["content"], "[redacted]");
    assert_has!(
        editor.start(&thread, "fail").result().unwrap_err().message,
        "bad request with [redacted]"
    );
    reader.load(&thread);
    reader.call("session/list", json!({})).unwrap();
    for secret in secrets.iter().map(|secret| &secret[..secret.len().min(12)]) {
        assert_lacks!(editor.wire() + &reader.wire() + &daemon.log(), secret);
    }
}

#[test]
fn ordinary_code_comes_through_byte_for_byte_and_is_not_held_back() {
    let world = World::new();
    let code =
        "let token = \"hunter2hunter2\";\r\npassword: sk-abc, Authorization: Bearer abc.def\t{\"signature\": \"x\"}!";
    let gate = Gate::default();
    world.model.on("code", [Reply::text(code).wait(&gate).then(" sk-scr")]);
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    let turn = editor.start(&thread, "code");
    editor.sees_text(&thread, code);
    gate.open();
    assert_eq!(turn.wait().text(), format!("{code} sk-scr"));
}

#[test]
fn encrypted_reasoning_is_hidden_even_when_an_error_quotes_it() {
    const ENCRYPTED: &str = "gAAAAABencryptedreasoning0123456789abcdef";
    let world = World::new();
    let call = json!({"index": 0, "id": "c1", "type": "function", "function": {"name": "read", "arguments": "{\"path\":\"notes.txt\"}"}});
    let delta = json!({"tool_calls": [call], "reasoning_details": [{"type": "reasoning.encrypted", "id": "c1", "data": ENCRYPTED}]});
    world.model.on(
        "think",
        [
            Reply::default().raw(&delta.to_string()),
            Reply::error(400, &format!("cannot decrypt {ENCRYPTED}")),
        ],
    );
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    assert_has!(
        editor.start(&thread, "think").result().unwrap_err().message,
        "cannot decrypt"
    );
    assert_has!(
        world.read(world.session_file(&thread).unwrap()).unwrap(),
        "thoughtSignature"
    );
    editor.load(&thread);
    assert_lacks!(editor.wire(), ENCRYPTED);
}

#[test]
fn text_on_its_way_into_a_file_is_never_altered() {
    let world = World::new();
    world.model.on(
        "write",
        [Reply::call("write", json!({"path": "key.txt", "content": KEY}))],
    );
    let editor = world.stdio(&[], json!({"fs": {"writeTextFile": true}}));
    editor.handle(|_, _| Some(json!({})));
    let turn = editor.prompt(&editor.new_thread_in_mode("auto"), "write");
    assert_eq!(editor.requests("fs/write_text_file")[0]["content"], KEY);
    assert_lacks!(json!(turn.updates), KEY);
}
