//! What the user has stored in OMP to mention as `@s:NAME`. OMP puts it into a call for a placeholder.

use omp_acp_tests::*;

const PERMISSION: &str = "session/request_permission";
const SECRET: &str = "named-secret-5d1c8e7a";

fn world_with_secret() -> World {
    let world = World::new();
    let database = rusqlite::Connection::open(world.agent.join("agent.db")).unwrap();
    let statements = format!(
        "CREATE TABLE user_secrets (
            id TEXT PRIMARY KEY, data TEXT NOT NULL, salt TEXT, created_at INTEGER NOT NULL, updated_at INTEGER NOT NULL
        );
        INSERT INTO user_secrets VALUES ('deploy', '{SECRET}', NULL, 1, 1);"
    );
    database.execute_batch(&statements).unwrap();
    world
}

#[test]
fn a_call_that_carries_one_asks_whatever_the_mode_and_the_rules_allow() {
    let world = world_with_secret();
    world.settings("tools: {approval: {bash: allow}}");
    let editor = world.stdio(&["--mode", "edits"], json!({}));
    let thread = editor.new_thread();
    let make = |tool: &str, input: Value| {
        let before = editor.requests(PERMISSION).len();
        world.model.on("make the call", [Reply::call(tool, input)]);
        editor.prompt(&thread, "With @s:deploy make the call");
        editor.requests(PERMISSION).split_off(before)
    };
    for value in ["plain", "$$SEC1$$"] {
        editor.always_choose("reject_once");
        for (tool, input) in [
            (
                "read",
                json!({"path": format!("{}/models?k={value}", world.model.url())}),
            ),
            ("write", json!({"path": "written", "content": value})),
            ("bash", json!({"command": format!("echo '{value}' > printed")})),
        ] {
            let asked = make(tool, input);
            assert_eq!(asked.len(), usize::from(value != "plain"), "{tool} with {value}");
            assert_lacks!(json!(asked), "allow_always");
        }
        assert_eq!(
            ["written", "printed"].map(|file| world.read(file).unwrap()),
            ["plain", "plain\n"]
        );
    }

    editor.always_choose("allow_once");
    assert_eq!(
        make("write", json!({"path": "written", "content": "$$SEC1$$"})).len(),
        1
    );
    assert_eq!(world.read("written").unwrap(), SECRET);
    assert_lacks!(world.model_saw(), SECRET);
    assert_lacks!(editor.wire(), SECRET);
}

#[test]
fn one_is_masked_in_an_answer_and_a_result_though_no_prompt_has_named_it() {
    let world = world_with_secret();
    world.write("leaked.txt", &format!("it is {SECRET}\n"));
    let daemon = world.daemon(&["--authority", "ask"]);
    for editor in [daemon.guest(), daemon.editor()] {
        let (head, tail) = SECRET.split_at(9);
        let read = Reply::call("read", json!({"path": "leaked.txt"}));
        world.model.on("echo", [read, Reply::text(head).then(tail)]);
        let turn = editor.prompt(&editor.new_thread(), "echo");
        assert_eq!(turn.text(), "[redacted]");
        assert_has!(turn.tools()[0]["content"], "it is ");
        assert_lacks!(editor.wire(), SECRET);
    }
    assert_lacks!(daemon.log(), SECRET);
}
