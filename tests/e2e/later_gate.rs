//! Requests and tools of later releases of OMP, imitated on the pinned one.

use omp_acp_tests::*;

/// `/send [FRAME, ...]` writes each frame as OMP would, waits for its answer, and says all the answers.
/// A frame with no `id` is not waited for.
const SENDER: &str = r#"
pi.registerCommand("send", { description: "Sends", handler: async (frames, { ui }) => {
    const answers = [];
    const parse = JSON.parse;
    for (const frame of parse(frames)) {
        const answered = Promise.withResolvers();
        // Every line that OMP reads comes past here.
        JSON.parse = (...text) => {
            const input = parse(...text);
            if (input?.id === frame.id) answered.resolve(input);
            return input;
        };
        require("node:fs").writeSync(1, `${JSON.stringify(frame)}\n`);
        if (frame.id) answers.push(await answered.promise);
    }
    JSON.parse = parse;
    ui.notify(JSON.stringify(answers));
} });"#;

fn sending_editor(world: &World, capabilities: Value) -> Editor {
    world.extension(SENDER);
    world.stdio(&[], capabilities)
}

/// The turn, and the answer to each frame.
fn send(editor: &Editor, thread: &str, frames: Value) -> (Transcript, Value) {
    let turn = editor.prompt(thread, &format!("/send {frames}"));
    let answers = turn.text().parse().unwrap();
    (turn, answers)
}

#[test]
fn every_request_is_answered_and_omps_own_approval_needs_no_forms() {
    let world = World::new();
    let editor = sending_editor(&world, json!({}));
    let thread = editor.new_thread();
    let (turn, answers) = send(
        &editor,
        &thread,
        json!([
            {"type": "extension_ui_request", "method": "setStatus"},
            {"type": "extension_ui_request", "id": "a", "method": "hologram"},
            {"type": "extension_ui_request", "id": 7, "method": "select", "options": [{"label": "new shape"}]},
            {"type": "host_uri_request", "id": "b", "operation": "read", "url": "db://x"},
            {"type": "host_tool_call", "id": "c"},
            {"type": "consent_request", "id": "d"},
        ]),
    );
    assert_eq!(answers[0], json!({"type": "extension_ui_response", "id": "a", "cancelled": true}));
    assert_eq!(answers[1], json!({"type": "extension_ui_response", "id": 7, "cancelled": true}));
    assert_eq!([&answers[2]["type"], &answers[3]["type"]], ["host_uri_result", "host_tool_result"]);
    assert_eq!([&answers[2]["isError"], &answers[3]["isError"], &answers[4]["cancelled"]], [true; 3]);
    assert_eq!(answers[4]["type"], "consent_response");
    assert_has!(turn.thoughts(), "`hologram`");
    assert_eq!(turn.thoughts().matches("was declined").count(), 1);

    let approval = |options: Value| {
        let title = "Allow tool: bash\nCommand: make";
        json!({"type": "extension_ui_request", "id": "e", "method": "select", "title": title, "options": options})
    };
    let approvals = json!([approval(json!(["Approve", "Deny"])), approval(json!(["Approve", "Approve Once", "Deny"]))]);
    for (choice, expected) in [("allow_once", ["Approve", "Approve Once"]), ("reject_once", ["Deny", "Deny"])] {
        editor.always_choose(choice);
        let (_, answers) = send(&editor, &thread, approvals.clone());
        assert_eq!([&answers[0]["value"], &answers[1]["value"]], expected);
    }
    assert_has!(json!(editor.requests("session/request_permission")), "Command: make");
}
