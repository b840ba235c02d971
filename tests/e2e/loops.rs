//! A cancel ends OMP's `/loop` and `/goal`, which its own abort only pauses.

use omp_acp_tests::*;

/// Cancels while the model is in the answer that follows `earlier`. Returns what `question` then says.
fn after_a_cancel(world: &World, command: &str, earlier: Vec<Reply>, question: &str) -> String {
    let endless = Reply::text("begun").wait(&Gate::default());
    world.model.on("AGAIN", earlier.into_iter().chain([endless]));
    let editor = world.stdio(&[], json!({}));
    editor.always_choose("allow_once");
    let thread = editor.new_thread();
    let turn = editor.start(&thread, command);
    editor.sees_text(&thread, "begun");
    editor.cancel(&thread);
    assert_eq!(turn.wait().stop_reason(), "cancelled");

    world.model.take_requests();
    assert_eq!(editor.prompt(&thread, "once").story(), ["agent: ok"]);
    let answer = editor.prompt(&thread, question).text();
    assert_eq!(world.model.requests().len(), 1);
    answer
}

#[test]
fn a_cancel_ends_a_loop_in_its_first_round_or_a_later_one() {
    for rounds in [0, 2] {
        let earlier = vec![Reply::text("done"); rounds];
        let answer = after_a_cancel(&World::new(), "/loop AGAIN", earlier, "/loop off");
        assert_has!(answer, "Loop mode is off");
    }
}

#[test]
fn a_cancel_ends_a_goal_in_its_first_round_or_a_later_one() {
    let round = vec![Reply::call("read", json!({"path": "notes.txt"})), Reply::text("done")];
    for earlier in [Vec::new(), round] {
        let world = World::new();
        world.settings("goal: {enabled: true, continuationModes: [rpc]}");
        assert_has!(after_a_cancel(&world, "/goal AGAIN", earlier, "/goal show"), "No goal");
    }
}
