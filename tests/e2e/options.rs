//! Each thread's own model, thinking level and mode.

use omp_acp_tests::*;

pub fn current(result: &Value) -> Vec<&str> {
    items(&result["configOptions"])
        .iter()
        .map(|option| option["currentValue"].as_str().unwrap())
        .collect()
}

#[test]
fn each_thread_keeps_its_own_model_and_thinking_and_the_users_settings_are_not_changed() {
    let world = World::new();
    let settings = world.read(world.agent.join("config.yml"));
    let editor = world.stdio(&[], json!({}));
    let (one, other) = (editor.new_thread(), editor.new_thread());
    editor.set(&one, "thinking", "low").unwrap();
    editor
        .call(
            "session/set_model",
            json!({"sessionId": other, "modelId": "demo/plain"}),
        )
        .unwrap();
    for _ in 0..2 {
        editor.prompt(&one, "hello");
        assert_eq!(
            [
                &world.last_request()["model"],
                &world.last_request()["reasoning_effort"]
            ],
            ["small", "low"]
        );
        assert_eq!(editor.prompt(&other, "hello").disclosure()["model"], "demo/plain");
        assert_eq!(world.last_request()["model"], "plain");
    }
    editor.prompt(&editor.new_thread(), "hello");
    assert_eq!(
        [
            &world.last_request()["model"],
            &world.last_request()["reasoning_effort"]
        ],
        ["small", "high"]
    );

    assert_eq!(
        editor.set(&other, "thinking", "high").unwrap_err().refusal,
        "unknown_option"
    );
    assert_eq!(
        editor.set(&one, "model", "demo/absent").unwrap_err().refusal,
        "unknown_option"
    );
    assert_eq!(
        current(&editor.set(&one, "model", "demo/plain").unwrap()),
        ["ask", "demo/plain", "off"]
    );
    editor.set(&one, "mode", "read-only").unwrap();
    drop(editor);

    let later = world.stdio(&[], json!({}));
    assert_eq!(current(&later.load(&one).result), ["read-only", "demo/plain", "off"]);
    assert_eq!(current(&later.load(&other).result), ["ask", "demo/plain", "off"]);
    assert_eq!(world.read(world.agent.join("config.yml")), settings);
}

#[test]
fn a_model_that_omp_discovers_is_offered_and_serves_a_runtime_that_has_yet_to_discover_it() {
    let world = World::new();
    let url = world.model.url();
    let local = format!(
        "  local: {{baseUrl: '{url}', auth: none, api: openai-completions, discovery: {{type: openai-models-list}}}}"
    );
    world.edit_models("providers:\n", &format!("providers:\n{local}\n"));
    let editor = world.stdio(&[], json!({}));
    let thread = editor.new_thread();
    editor.set(&thread, "model", "local/listed").unwrap();
    drop(editor);

    // First as a choice that waits for a turn, then as the history's model.
    for _ in 0..2 {
        for end in ["", "-wal", "-shm"] {
            let _ = std::fs::remove_file(world.agent.join(format!("models.db{end}")));
        }
        let later = world.stdio(&[], json!({}));
        assert_eq!(current(&later.load(&thread).result)[1], "local/listed");
        later.prompt(&thread, "hello");
        assert_eq!(world.last_request()["model"], "listed");
    }
}

#[test]
fn a_change_of_mode_keeps_the_conversation_and_really_changes_the_jail() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "ask"]);
    let editor = daemon.editor();
    editor.always_choose("allow_once");
    let thread = editor.new_thread();
    assert_eq!(
        editor.set(&thread, "mode", "auto").unwrap_err().refusal,
        "above_ceiling"
    );
    for (round, (mode, writes)) in [("read-only", false), ("default", true), ("read-only", false)]
        .into_iter()
        .enumerate()
    {
        let changed = editor
            .send("session/set_mode", json!({"sessionId": thread, "modeId": mode}))
            .wait();
        assert_eq!(
            changed.of("current_mode_update")[0]["currentModeId"],
            if writes { "ask" } else { "read-only" }
        );
        let name = format!("round-{round}");
        world
            .model
            .on("write", [Reply::call("write", json!({"path": name, "content": "x"}))]);
        let turn = editor.prompt(&thread, "write");
        assert_eq!(
            (world.read(&name).is_some(), turn.disclosure()["sandbox"].is_null()),
            (writes, writes)
        );
        assert_has!(world.last_request()["messages"], "round-0");
    }
}

#[test]
fn the_thinking_level_auto_stays_auto_through_a_turn() {
    let world = World::new();
    world.settings("defaultThinkingLevel: auto");
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    let level_after_turn = || {
        editor.prompt(&thread, "hello");
        let answer = editor.set(&thread, "mode", "read-only").unwrap();
        let mut options = items(&answer["configOptions"]).iter();
        options.find(|option| option["id"] == "thinking").unwrap()["currentValue"].clone()
    };
    assert_eq!(level_after_turn(), "auto");
    for level in ["low", "auto"] {
        editor.set(&thread, "thinking", level).unwrap();
        assert_eq!(level_after_turn(), level);
    }
}

#[test]
fn a_new_threads_model_wins_over_one_that_an_extension_sets_at_the_start() {
    let world = World::new();
    world.extension(
        "pi.on('session_start', async (_, { modelRegistry, sessionManager }) => {
            if (sessionManager.getCwd().endsWith('/project')) await pi.setModel(modelRegistry.find('demo', 'plain'));
        });",
    );
    let editor = world.stdio(&[], json!({}));
    let thread = editor.new_thread();
    editor.set(&thread, "model", "demo/small").unwrap();
    editor.prompt(&thread, "hello");
    assert_eq!(world.last_request()["model"], "small");
}
