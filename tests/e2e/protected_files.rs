//! "Always" for a protected file.

use omp_acp_tests::*;

use crate::permissions::write;
use crate::read_only::calls;

#[test]
fn always_for_a_protected_folder_is_listed_and_outlasts_a_restart_but_leaves_out_its_hooks() {
    let label = "Always allow writes to `.github` in this project";
    let world = World::new();
    let editor = world.stdio(&["--authority", "edits"], json!({}));
    editor.always_choose("allow_always");
    let thread = editor.new_thread_in_mode("edits");
    calls(&world, &editor, &thread, &[write(".github/workflows/ci.yml", "x")]);
    assert_has!(editor.requests("session/request_permission")[0]["options"], label);
    drop(editor);

    for mode in ["ask", "edits"] {
        let editor = world.stdio(&["--authority", "edits"], json!({}));
        editor.always_choose("reject_once");
        let thread = editor.new_thread_in_mode(mode);
        assert_has!(editor.prompt(&thread, "/permissions").text(), label);
        let writes = [
            write(".github/dependabot.yml", mode),
            write(".github/hooks/start.json", mode),
        ];
        assert_eq!(
            calls(&world, &editor, &thread, &writes).statuses(),
            ["completed", "failed"]
        );
        let questions = editor.requests("session/request_permission");
        assert_eq!(questions.len(), 1);
        assert_lacks!(questions[0]["options"], "always");
    }
}
