//! The mode `plan`.

use omp_acp_tests::*;

use crate::isolation::bash;
use crate::permissions::write;

fn call((tool, arguments): (&str, Value)) -> Reply {
    Reply::call(tool, arguments)
}

fn hand_in() -> [Reply; 2] {
    [
        call(write("local://greet-plan.md", "# THE-PLAN")),
        call(write("xd://propose", "greet")),
    ]
}

#[test]
fn a_plan_changes_nothing_until_it_is_approved_and_then_goes_on_in_the_same_turn() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "edits"]);
    let (editor, follower) = (daemon.editor(), daemon.editor());
    let thread = editor.new_thread_in_mode("plan");
    follower.load(&thread);
    let forbidden = [
        write("early.txt", "x"),
        bash("touch early.txt"),
        write("local://../x.md", "x"),
    ];
    world
        .model
        .on("PLAN-IT", forbidden.map(call).into_iter().chain(hand_in()));
    let turn = editor.start(&thread, "PLAN-IT");
    let asked = editor.asked();
    assert_has!(asked.params["toolCall"]["content"], "# THE-PLAN");
    let ids: Vec<&Value> = items(&asked.params["options"])
        .iter()
        .map(|option| &option["optionId"])
        .collect();
    assert_eq!(
        (json!(ids), &asked.params["toolCall"]["kind"]),
        (json!(["ask", "edits", "reject_once"]), &json!("switch_mode"))
    );
    asked.choose("reject_once");
    let turn = turn.wait();
    assert_eq!(turn.statuses()[..4], ["failed", "failed", "failed", "completed"]);
    assert_eq!(
        (&turn.disclosure()["authority"], world.read("early.txt")),
        (&json!("read-only"), None)
    );
    assert_eq!(daemon.status()["threads"][0]["mode"], "plan");

    world.model.on("AGAIN", hand_in());
    world
        .model
        .on("Carry out", [call(write("done.txt", "x")), Reply::text("DONE")]);
    let turn = editor.start(&thread, "AGAIN");
    editor.asked().choose("allow_always");
    let turn = turn.wait();
    assert_eq!(
        (
            turn.stop_reason(),
            turn.text().ends_with("DONE"),
            world.read("done.txt")
        ),
        ("end_turn", true, Some("x".to_owned()))
    );
    assert_eq!(turn.text().matches("Mode raised from Plan to Edits").count(), 1);
    assert_eq!(
        follower.sees_text(&thread, "DONE").of("current_mode_update")[0]["currentModeId"],
        "edits"
    );
    assert_has!(world.last_request()["messages"], "THE-PLAN");
}

#[test]
fn under_the_lowest_ceiling_an_approved_plan_leaves_the_thread_read_only() {
    let world = World::new();
    let daemon = world.daemon(&["--mode", "plan"]);
    let guest = daemon.guest();
    let thread = guest.new_thread();
    guest.always_choose("allow_once");
    world.model.on("PLAN-IT", hand_in());
    let turn = guest.prompt(&thread, "PLAN-IT");
    assert_eq!(
        (turn.stop_reason(), &turn.of("current_mode_update")[0]["currentModeId"]),
        ("end_turn", &json!("read-only"))
    );
    world.model.on("MORE", [call(write("local://other-plan.md", "x"))]);
    assert_eq!(guest.prompt(&thread, "MORE").statuses(), ["failed"]);
}

#[test]
fn with_pi_the_answer_is_the_plan() {
    let world = World::new();
    let daemon = Daemon::start(&world, &mut crate::conformance::serve(&world, "pi", "ask"));
    let editor = daemon.editor();
    editor.always_choose("allow_once");
    world
        .model
        .on("PLAN-IT", [call(write("early.txt", "x")), Reply::text("THE-PLAN")]);
    world.model.on("Carry out", [call(write("done.txt", "x"))]);
    editor.prompt(&editor.new_thread_in_mode("plan"), "PLAN-IT");
    assert_eq!(
        (world.read("early.txt"), world.read("done.txt")),
        (None, Some("x".to_owned()))
    );
}
