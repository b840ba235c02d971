//! Each request of OMP's gets an answer, also one that we do not know.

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
fn send(editor: &Editor, thread: &str, frames: &Value) -> (Transcript, Value) {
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
        &json!([
            {"type": "extension_ui_request", "method": "setStatus"},
            {"type": "extension_ui_request", "id": "a", "method": "hologram"},
            {"type": "extension_ui_request", "id": 7, "method": "select", "options": [{"label": "new shape"}]},
            {"type": "host_uri_request", "id": "b", "operation": "read", "url": "db://x"},
            {"type": "host_tool_call", "id": "c"},
            {"type": "consent_request", "id": "d"},
        ]),
    );
    assert_eq!(
        answers[0],
        json!({"type": "extension_ui_response", "id": "a", "cancelled": true})
    );
    assert_eq!(
        answers[1],
        json!({"type": "extension_ui_response", "id": 7, "cancelled": true})
    );
    assert_eq!(
        [&answers[2]["type"], &answers[3]["type"]],
        ["host_uri_result", "host_tool_result"]
    );
    assert_eq!(
        [&answers[2]["isError"], &answers[3]["isError"], &answers[4]["cancelled"]],
        [true; 3]
    );
    assert_eq!(answers[4]["type"], "consent_response");
    assert_has!(turn.thoughts(), "`hologram`");
    assert_eq!(turn.thoughts().matches("was declined").count(), 1);

    let approval = |options: Value| {
        let title = "Allow tool: bash\nCommand: make";
        json!({"type": "extension_ui_request", "id": "e", "method": "select", "title": title, "options": options})
    };
    let approvals = json!([
        approval(json!(["Approve", "Deny"])),
        approval(json!(["Approve", "Approve Once", "Deny"]))
    ]);
    for (choice, expected) in [
        ("allow_once", ["Approve", "Approve Once"]),
        ("reject_once", ["Deny", "Deny"]),
    ] {
        editor.always_choose(choice);
        let (_, answers) = send(&editor, &thread, &approvals);
        assert_eq!([&answers[0]["value"], &answers[1]["value"]], expected);
    }
    assert_has!(json!(editor.requests("session/request_permission")), "Command: make");
}

const FORM: &str = r#"<form><p>Before the <b>release</b>:</p>
<fieldset><legend>Which store?</legend>
  <label><input type="radio" name="store" value="pg" required> Postgres</label>
  <input type="radio" name="store" value="old" disabled> Old
  <input type="radio" name="store" value="lite" id="lite"><label for="lite">SQLite &amp; files</label>
</fieldset>
Checks: <input type="checkbox" name="checks" value="lint" checked> Lint <input type="checkbox" name="checks" value="e2e"> Tests
<label>Region <select name="region"><option>eu<option value="us">America</select></label>
<label><input type="checkbox" name="notify" value="yes"> Tell the team</label>
<label>Copies <input type="number" name="copies" min="1" max="5"></label>
<textarea name="notes">none yet</textarea> <input name="unanswered"> <input type="hidden" name="token"> <button>Go</button>
</form>"#;

#[test]
fn a_form_is_asked_field_by_field_and_declined_as_a_whole() {
    let world = World::new();
    let editor = sending_editor(&world, json!({"elicitation": {"form": {}}}));
    let typed = [
        "2. SQLite & files",
        "2. [ ] Tests",
        "Other (type your own)",
        "fuzz",
        "Done",
        "2. America",
        "Yes",
        "9",
        "3",
        "soon",
        "",
        // The second form gets no further than this.
        "1. Postgres",
    ];
    let typed = std::sync::Mutex::new(typed.into_iter());
    editor.handle(move |_, _| {
        Some(match typed.lock().unwrap().next() {
            Some(value) => json!({"action": "accept", "content": {"value": value}}),
            None => json!({"action": "decline"}),
        })
    });
    let form = |html: &str| json!({"type": "extension_ui_request", "id": "f", "method": "form", "html": html});
    let inputs: Vec<String> = (0..33).map(|index| format!("<input name=n{index}>")).collect();
    let too_many = inputs.concat();
    let too_deep = "<div>".repeat(100) + "<input name=a>";
    let forms = Value::from_iter([FORM, FORM, "<p>No field", &too_many, &too_deep].map(form));
    let (_, answers) = send(&editor, &editor.new_thread(), &forms);

    let checks = ["lint", "e2e", "fuzz"];
    let data =
        json!({"store": "lite", "checks": checks, "region": "us", "notify": "yes", "copies": 3, "notes": "soon"});
    assert_eq!(answers[0]["data"], data);
    assert_eq!(
        items(&answers)[1..],
        vec![json!({"type": "extension_ui_response", "id": "f", "cancelled": true}); 4]
    );
    let asked = editor.requests("elicitation/create");
    assert_eq!(asked.len(), 13);
    for shown in [
        r#""Before the release:\nWhich store?""#,
        r#""Checks:""#,
        r#""Region""#,
        "of 1 to 5",
        "none yet",
    ] {
        assert_has!(json!(asked), shown);
    }
}
