//! How often ordinary commands ask, and what their rules leave uncovered.

use omp_acp_tests::*;

use crate::isolation::bash;
use crate::read_only::calls;

/// Makes the project a repository with one commit and a branch `work`.
pub fn make_repository(world: &World) {
    world.write(
        world.home.join(".gitconfig"),
        "[user]\nname = a\nemail = a@example.com\n",
    );
    let script = "git init -q && git add -A && git commit -qm first && git branch work";
    assert!(world.command("sh").args(["-c", script]).status().unwrap().success());
}

fn listed(name: &str) -> Vec<(&'static str, Value)> {
    let lists: Value = include_str!("../fixtures/commands.json").parse().unwrap();
    lists[name]
        .as_array()
        .unwrap()
        .iter()
        .map(|line| bash(line.as_str().unwrap()))
        .collect()
}

#[test]
fn a_days_commands_ask_eleven_times_and_their_rules_cover_nothing_harmful() {
    let world = World::new();
    world.write("a", "1\n");
    world.write("crate/Cargo.toml", "");
    world.write("arguments", "--output=../x");
    make_repository(&world);
    // The commands are judged as they are, but no compiler needs to start.
    let stand_ins = world.root.join("stand-ins");
    for program in ["cargo", "python", "npx", "npm"] {
        world.link(stand_ins.join(program), "/usr/bin/true");
    }
    let path = format!("{}:{}", stand_ins.display(), World::search_path().display());
    let editor = Editor::spawn(world.omp_acp(&[]).env("PATH", path), &world.project).initialized(json!({}));
    let thread = editor.new_thread();
    let questions = || editor.requests("session/request_permission").len();

    editor.always_choose("allow_always");
    assert_eq!(
        calls(&world, &editor, &thread, &listed("ordinary")).statuses(),
        ["completed"; 26]
    );
    assert_eq!(questions(), 11);
    calls(&world, &editor, &thread, &listed("ordinary"));
    assert_eq!(questions(), 11);
    let log = world.command("git").arg("log").output().unwrap().stdout;
    assert_has!(String::from_utf8_lossy(&log), "don't trip on `touch ran`");
    assert_eq!(world.read("ran"), None);

    calls(&world, &editor, &thread, &listed("granted"));
    editor.always_choose("reject_once");
    let before = questions();
    assert_eq!(
        calls(&world, &editor, &thread, &listed("beyond")).statuses(),
        ["failed"; 7]
    );
    assert_eq!(questions() - before, 7);
}
