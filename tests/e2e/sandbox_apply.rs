//! What waits in a thread's copy, and how it reaches the user's files.

use omp_acp_tests::*;

use crate::checkpoints::shell;
use crate::isolation::bash;
use crate::permissions::write;
use crate::sandbox::{SANDBOX, Work, with_buffers};

const LINES: &str = "a\nb\nc\nd\ne\nf\ng\n";

fn kinds(question: &Value) -> Vec<&str> {
    items(&question["options"])
        .iter()
        .map(|option| option["kind"].as_str().unwrap())
        .collect()
}

#[test]
fn a_turn_ends_with_one_question_and_always_holds_with_no_editor() {
    let world = World::new();
    let notes = world.root.join("notified");
    let notify = format!("echo \"$1\" >> {}", notes.display());
    let work = Work::served_by(&world, world.serve(&SANDBOX).args(["--notify", &notify]));
    assert_has!(
        work.run("echo new > notes.txt; mkdir -p a/empty; echo x > a/b"),
        "Waiting in the sandbox: 2 files"
    );
    let question = &work.questions()[0];
    assert_eq!(question["toolCall"]["kind"], "edit");
    assert_eq!(question["toolCall"]["content"][1]["oldText"], "one\ntwo\nthree\n");
    assert_eq!(kinds(question), ["allow_once", "allow_always", "reject_once"]);
    work.say("a turn that changes nothing");
    assert_eq!((work.questions().len(), world.read("a/b")), (1, None));

    let alone = |command: &str, notices: usize| {
        let gate = Gate::default();
        world.model.on(
            "UNATTENDED",
            [Reply::default().wait(&gate).and_call("bash", bash(command).1)],
        );
        let editor = work.daemon.editor();
        let thread = editor.new_thread();
        world.model.take_requests();
        let turn = editor.start(&thread, "UNATTENDED");
        eventually("the model has the prompt", || {
            json!(world.model.take_requests())
                .to_string()
                .contains("UNATTENDED")
                .then_some(())
        });
        std::mem::forget(turn);
        editor.kill();
        gate.open();
        eventually("the turn has ended", || {
            world.read(&notes).filter(|text| text.lines().count() == notices)
        })
    };
    assert_has!(alone("touch first", 1), "Waiting to be applied: 1 file");
    assert_eq!(world.read("first"), None);

    work.editor.always_choose("allow_always");
    assert_has!(work.run("echo y > c"), "Applied 3 files");
    assert_eq!(world.read("notes.txt").unwrap(), "new\n");
    assert!(world.project.join("a/empty").is_dir());
    alone("touch second .protected", 2);
    assert_eq!((world.read("second").is_some(), world.read(".protected")), (true, None));
}

#[test]
fn a_later_prompt_withdraws_the_question() {
    let world = World::new();
    let work = Work::new(&world);
    work.editor.handle(|_, _| None);
    world
        .model
        .on("change", [Reply::call("write", write("new", "text\n").1)]);
    let first = work.editor.start(&work.thread, "change");
    let question = work.editor.asked();
    let second = work.editor.start(&work.thread, "/diff");
    assert_eq!(first.wait().stop_reason(), "end_turn");
    assert_has!(second.wait().text(), "Waiting in the sandbox: 1 file");
    question.choose("allow_once");
    work.say("/diff");
    assert_eq!(world.read("new"), None);
}

#[test]
fn what_the_user_changes_meanwhile_is_kept_brought_in_and_merged() {
    let world = World::new();
    world.write(".gitignore", ".env*\n");
    world.write(".env", "first\n");
    for name in ["merged", "conflict", "unsaved"] {
        world.write(name, LINES);
    }
    let daemon = world.daemon(&SANDBOX);
    let editor = daemon.editor_with(json!({"fs": {"readTextFile": true, "writeTextFile": true}}));
    let work = Work::through(&world, editor, daemon);
    let unsaved = with_buffers(&work.editor, "reject_once");
    work.calls(&[("bash", json!({"command": "sleep 1000", "name": "server"}))]);
    work.run("sed -i s/a/AGENT/ merged conflict unsaved");

    shell(
        &world,
        "echo second > .env; echo local > .env.local; sed -i s/g/USER/ merged; sed -i s/a/USER/ conflict",
    );
    unsaved
        .lock()
        .unwrap()
        .push(("unsaved".to_owned(), LINES.replace('g', "TYPED")));
    let told = work.say("/apply");
    assert_has!(told, "Applied 2 files");
    assert_has!(told, "conflicts with what you have changed: `conflict`");
    assert_eq!(world.read("merged").unwrap(), "AGENT\nb\nc\nd\ne\nf\nUSER\n");
    assert_eq!(world.read("unsaved").unwrap(), "AGENT\nb\nc\nd\ne\nf\nTYPED\n");
    assert_eq!(world.read("conflict").unwrap(), LINES.replace('a', "USER"));
    assert_eq!(work.editor.requests("fs/write_text_file").len(), 2);

    let told = work.run("cat .env .env.local; tail -qn1 merged unsaved; head -n1 conflict");
    assert_has!(told, "second\nlocal\nUSER\nTYPED\nAGENT");
    assert_has!(told, "Both you and the agent have changed `conflict`");
    assert_has!(work.say("/discard conflict"), "Discarded 1 file");
    assert_has!(work.run("head -n1 conflict"), "USER");
    work.editor
        .call("session/close", json!({"sessionId": work.thread}))
        .unwrap();
    assert_eq!(shell(&world, "cat .env .env.local"), "second\nlocal\n");
}

#[test]
fn protected_files_and_links_that_lead_out_have_their_own_question_and_ignored_files_need_their_names() {
    let world = World::new();
    let secret = world.write(world.home.join("letter"), "PRIVATE-TEXT\n");
    world.write(".gitignore", "*.local\ndist\n");
    world.write("dist/old", "old\n");
    shell(
        &world,
        "git init -q; git config core.hooksPath hooks; git init -q --bare bare",
    );
    let work = Work::new(&world);
    work.editor.handle(|_, params| {
        let is_plain = kinds(params).contains(&"allow_always");
        Some(Asked::choice(
            params,
            if is_plain { "allow_always" } else { "reject_once" },
        ))
    });
    let script = format!(
        "mkdir -p .github/workflows hooks; echo x | tee plain .github/workflows/ci.yml hooks/pre-commit bare/config dist/new; \
         ln -s plain inner; ln -s {} outer; chmod 4755 plain",
        secret.display()
    );
    let told = work.calls(&[bash(&script), write("a.local", "mine\n")]).text();
    assert_has!(told, "`/apply PATH`: `a.local`.");
    let protected = &work.questions()[1];
    assert_eq!(kinds(protected), ["allow_once", "reject_once"]);
    assert_has!(
        protected["toolCall"]["title"],
        "`.github/workflows/ci.yml`, `hooks/pre-commit`, `outer`"
    );
    assert_lacks!(work.editor.wire(), "PRIVATE-TEXT");
    assert_eq!(
        shell(&world, "ls -A; stat -c %a plain"),
        ".git\n.gitignore\nbare\ndist\ninner\nnotes.txt\nplain\n755\n"
    );

    let apply = |paths: &[&str]| {
        let output = work
            .daemon
            .command(&[&["apply", "--"], paths].concat())
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    work.editor.handle(|_, _| None);
    work.editor
        .call("session/close", json!({"sessionId": work.thread}))
        .unwrap();
    assert_has!(apply(&["."]), "not applied without a yes");
    assert_eq!((world.read("a.local"), world.read("dist/new")), (None, None));
    apply(&[".github/workflows/ci.yml", "a.local", "dist/new"]);
    assert_eq!(
        shell(&world, "cat .github/workflows/ci.yml a.local dist/*"),
        "x\nmine\nx\nold\n"
    );
    assert_has!(apply(&["bare/config"]), "Never applied");
    assert_has!(world.read("bare/config").unwrap(), "bare = true");
    let patch = work.daemon.command(&["diff", "--", "hooks"]).output().unwrap().stdout;
    assert_has!(String::from_utf8(patch).unwrap(), "+++ b/hooks/pre-commit");
}

#[test]
fn what_waits_outlasts_a_kill_a_change_of_mode_and_an_attempt_to_delete() {
    let world = World::new();
    let work = Work::new(&world);
    work.run("echo waits > new; rm notes.txt");
    let work = work.after_a_kill();
    assert_eq!(
        work.editor.refusal("session/delete", json!({"sessionId": work.thread})),
        "changes_wait"
    );

    work.editor.set(&work.thread, "mode", "read-only").unwrap();
    assert_has!(work.say("/apply"), "This mode changes nothing");
    work.editor.set(&work.thread, "mode", "ask").unwrap();
    work.say("hello");
    assert_has!(world.last_request(), "waits in the sandbox's copy");
    assert_has!(work.say("/apply"), "Applied 2 files");
    assert_eq!(
        (world.read("new").unwrap().as_str(), world.read("notes.txt")),
        ("waits\n", None)
    );
    work.editor
        .call("session/delete", json!({"sessionId": work.thread}))
        .unwrap();
}

#[test]
fn a_copy_expires_only_if_nothing_waits_in_it() {
    let world = World::new();
    let mut work = Work::new(&world);
    work.run("echo waits > new");
    work.editor
        .prompt(&work.editor.new_thread(), "a turn that changes nothing");
    work.daemon.stop(Signal::TERM);
    let copies = world.state().join("copies/1");
    shell(&world, &format!("touch -d '1 year ago' {}/*/lock", copies.display()));

    let daemon = world.daemon(&["--authority", "ask"]);
    let editor = daemon.editor();
    editor.new_thread();
    eventually("one copy is left", || {
        (std::fs::read_dir(&copies).unwrap().count() == 1).then_some(())
    });
    editor.load(&work.thread);
    assert_has!(editor.prompt(&work.thread, "/apply").text(), "Applied 1 file");
}

#[test]
fn a_full_disk_during_an_apply_loses_nothing() {
    let world = World::new();
    let work = Work::served_by(&world, &mut world.serve_on_a_disk_that_can_fill(&SANDBOX));
    work.run("echo new > notes.txt");
    work.daemon.fill_disk(true);
    assert!(work.editor.start(&work.thread, "/apply").result().is_err());
    assert_eq!(world.read("notes.txt").unwrap(), "one\ntwo\nthree\n");
    work.daemon.fill_disk(false);
    assert_has!(work.say("/apply"), "Applied 1 file");
}

#[test]
fn undo_acts_on_the_copy_and_makes_what_was_applied_wait_again() {
    let world = World::new();
    let work = Work::new(&world);
    work.run("echo first > made");
    work.run("echo second > made; rm notes.txt");
    assert_has!(work.say("/undo"), "Restored `notes.txt`");
    work.say("/apply");
    assert_eq!(shell(&world, "cat made notes.txt"), "first\none\ntwo\nthree\n");

    assert_has!(work.say("/undo"), "wait in the sandbox again");
    assert_eq!(world.read("made"), None);
    assert_has!(work.say("/discard"), "Discarded 1 file");
    assert_has!(work.say("/apply"), "Nothing waits");
    work.say("/undo");
    work.say("/apply");
    assert_eq!(world.read("made").unwrap(), "first\n");
}

#[test]
fn a_part_of_a_turn_or_of_an_apply_goes_back_and_comes_again() {
    let world = World::new();
    let work = Work::new(&world);
    work.run("echo 1 | tee a b c");
    assert_has!(work.say("/undo a"), "Deleted `a`");
    assert_has!(work.say("/apply"), "Applied 2 files");
    work.say("/undo b");
    assert_eq!(shell(&world, "ls"), "c\nnotes.txt\n");
    work.say("/redo a");
    assert_has!(work.say("/diff"), "Waiting in the sandbox: 2 files");
    work.say("/redo b");
    assert_has!(work.say("/diff"), "Waiting in the sandbox: 1 file");
    assert_eq!(shell(&world, "ls"), "b\nc\nnotes.txt\n");
}

#[test]
fn ask_applies_only_when_it_is_told_to() {
    let world = World::new();
    let daemon = world.daemon(&SANDBOX);
    let ask = |options: &[&str]| {
        world
            .model
            .on("change", [Reply::call("bash", bash("echo x >> made; touch .hidden").1)]);
        let output = daemon
            .command(&[&["ask"], options, &["change"]].concat())
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    assert_has!(ask(&[]), "Waiting in the sandbox: 2 files");
    assert_eq!(world.read("made"), None);
    assert_has!(ask(&["--continue", "--apply"]), "Applied 1 file");
    assert_eq!(
        (world.read("made").unwrap().as_str(), world.read(".hidden")),
        ("x\nx\n", None)
    );
}

#[test]
fn ignored_folders_are_warm_and_can_be_removed_and_without_overlays_the_thread_says_that_they_are_empty() {
    let world = World::new();
    world.write(".gitignore", "node_modules\n");
    world.write("node_modules/one/index.js", "WARM\n");
    world.write("src/code.js", "");
    let script = "cat node_modules/one/*; rm -rf node_modules; node -e \"fs.renameSync('src', 'lib')\"; ls";
    let work = Work::new(&world);
    assert_has!(work.run(script), "WARM\nlib\nnotes.txt");
    assert_has!(work.say("/apply"), "Applied 2 files");
    assert_eq!(
        shell(&world, "ls; cat node_modules/one/*"),
        "lib\nnode_modules\nnotes.txt\nWARM\n"
    );

    shell(&world, "mv lib src");
    let work = Work::served_by(&world, world.serve(&SANDBOX).env("PATH", path_without_overlays(&world)));
    let told = work.run(script);
    assert_has!(told, "start empty");
    assert_lacks!(told, "WARM");
    assert_has!(work.say("/apply"), "Applied 2 files");
}

/// A `PATH` on which bubblewrap is like an older one.
pub fn path_without_overlays(world: &World) -> std::ffi::OsString {
    let real = shell(world, "command -v bwrap");
    let refuse = "grep -q overlay-src /dev/fd/4 && exit 1";
    let older = world.script("bwrap", &format!("#!/bin/sh\n{refuse}\nexec {} \"$@\"\n", real.trim()));
    let mut path = older.with_file_name("").into_os_string();
    path.push(":");
    path.push(World::search_path());
    path
}

#[test]
fn what_is_ignored_later_stops_waiting_and_a_look_at_it_changes_nothing() {
    let world = World::new();
    let work = Work::new(&world);
    assert_has!(work.run("mkdir built; touch built/a built/b log"), "3 files");
    assert_has!(
        work.run("printf 'built\\nlog\\n' > .gitignore"),
        "Waiting in the sandbox: 1 file"
    );
    assert_has!(work.say("/diff built"), "2 files");
    assert_lacks!(work.say("/apply"), "Ignored by git");
    assert_eq!(shell(&world, "ls -A"), ".gitignore\nnotes.txt\n");
    work.editor
        .call("session/delete", json!({"sessionId": work.thread}))
        .unwrap();
}

#[test]
fn a_rule_applies_through_the_editor_though_a_prompt_is_queued_and_never_over_a_doubtful_buffer() {
    let world = World::new();
    world.write("typed", LINES);
    world.write("doubtful", LINES);
    let daemon = world.daemon(&SANDBOX);
    let editor = daemon.editor_with(json!({"fs": {"readTextFile": true, "writeTextFile": true}}));
    let work = Work::through(&world, editor, daemon);
    let unsaved = with_buffers(&work.editor, "allow_always");
    work.run("touch first");

    let gate = Gate::default();
    let change = Reply::call("bash", bash("sed -i s/a/AGENT/ typed doubtful").1);
    world.model.on("change", [change, Reply::text("changed").wait(&gate)]);
    let first = work.editor.start(&work.thread, "change");
    work.editor.sees_text(&work.thread, "changed");
    world.write("doubtful", &LINES.replace('g', "SAVED"));
    unsaved.lock().unwrap().extend([
        ("typed".to_owned(), LINES.replace('g', "TYPED")),
        ("doubtful".to_owned(), LINES.to_owned()),
    ]);
    let second = work.editor.start(&work.thread, "/jobs");
    work.editor.call("session/list", json!({})).unwrap();
    gate.open();
    assert_has!(first.wait().text(), "save or reload first: `doubtful`");
    second.wait();
    assert_eq!(world.read("typed").unwrap(), "AGENT\nb\nc\nd\ne\nf\nTYPED\n");
    assert_eq!(world.read("doubtful").unwrap(), LINES.replace('g', "SAVED"));
}

#[test]
fn what_the_user_installs_anew_is_seen_whole_and_a_kill_hides_no_change_from_diff() {
    let world = World::new();
    world.write(".gitignore", "node_modules\n");
    world.write("node_modules/one/old.js", "");
    let mut work = Work::new(&world);
    assert_has!(work.run("ls node_modules/one"), "old.js");
    shell(
        &world,
        "rm -r node_modules/one; mkdir node_modules/one; touch node_modules/one/new.js",
    );
    assert_has!(work.run("ls node_modules/one"), "new.js");

    world.model.on(
        "KILLED",
        [Reply::call("bash", bash("touch made; echo BEGUN; sleep 1000").1)],
    );
    std::mem::forget(work.editor.start(&work.thread, "KILLED"));
    let made = format!("find {}/copies/1/*/tree -name made", world.state().display());
    eventually("the command has begun", || {
        shell(&world, &made).lines().next().map(drop)
    });
    work.daemon.stop(Signal::KILL);
    let printed = world.omp_acp(&["diff"]).output().unwrap();
    assert_has!(String::from_utf8(printed.stdout).unwrap(), "b/made");
}
