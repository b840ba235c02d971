//! Git in the mode `sandbox`: commits reach the user's repository, and nothing that git would run does.

use omp_acp_tests::*;

use crate::checkpoints::shell;
use crate::isolation::bash;
use crate::read_only::calls;
use crate::sandbox::{SANDBOX, questions, run};

fn repository() -> World {
    let world = World::new();
    let identity = "[user]\nname = Ada\nemail = ada@example.com\n";
    world.write(world.home.join(".gitconfig"), identity);
    shell(&world, "git init -q -b main; git add -A; git commit -qm first");
    world
}

#[test]
fn commits_reach_the_user_from_a_checkout_a_worktree_a_subfolder_and_a_submodule() {
    let world = repository();
    shell(
        &world,
        r#"git clone -q . ../library; git -c protocol.file.allow=always submodule -q add ../library part
        git -C part remote set-url origin https://me:SECRET@example.com/part.git
        git remote add origin https://me:SECRET@example.com/whole.git
        mkdir folder; echo x > folder/x; git add -A; git commit -qm second; git worktree add -q ../linked
        printf '#!/bin/sh\necho "Hooked: $OMP_ACP_SANDBOX" >> "$1"\n' > .git/hooks/commit-msg; chmod +x .git/hooks/commit-msg"#,
    );
    let daemon = world.daemon(&SANDBOX);
    let editor = daemon.editor();
    editor.always_choose("reject_once");

    let thread = editor.new_thread();
    let work = "git switch -qc topic && echo new > new.txt && git add -A && git commit -qm 'by the agent'";
    let turn = calls(&world, &editor, &thread, &[bash(work)]);
    assert_has!(turn.text(), "This turn changed 1 file");
    let last_commit = "git log -1 --format='%an %D %B'; git status --short";
    assert_eq!(
        shell(&world, last_commit),
        "Ada HEAD -> topic by the agent\nHooked: 1\n\n"
    );
    // As in any mode, the files go back and the commit stays.
    assert_has!(editor.prompt(&thread, "/undo").text(), "by the agent");
    assert_eq!(shell(&world, "git status --short"), " D new.txt\n");

    shell(&world, "git commit -qam 'by the user'");
    let stash =
        "echo more >> notes.txt; git stash -q; git log -1 --format=%s; git -C part remote -v; grep -rs SECRET .git";
    let told = run(&world, &editor, &thread, stash);
    assert_has!(told, "by the user");
    assert_has!(told, "https://example.com/part.git");
    assert_lacks!(told, "SECRET");
    assert_has!(shell(&world, "git stash show"), "notes.txt");

    for place in ["../linked", "folder", "part"] {
        let cwd = world.project.join(place).canonicalize().unwrap();
        let thread = editor.new_thread_with(json!({"cwd": cwd}));
        let work =
            format!("echo x > made; git add -A && git commit -qm 'in {place}'; test -f .git && echo broken > .git");
        let told = run(&world, &editor, &thread, &work);
        let last = shell(
            &world,
            &format!("cd {place}; git log -1 --format=%s; git status --short ."),
        );
        assert!(last.starts_with(&format!("in {place}")), "{last}\n{told}");
        assert_lacks!(last, "made");
    }

    // One git directory is mounted inside another.
    let more = [world.project.join("../linked").canonicalize().unwrap()];
    let thread = editor.new_thread_with(json!({"cwd": world.project, "additionalDirectories": more}));
    let work = "git commit -qm here --allow-empty; git -C ../linked commit -qm there --allow-empty";
    let told = run(&world, &editor, &thread, work);
    let subjects = shell(&world, "git show -s --format=%s topic linked");
    assert_eq!(subjects, "here Hooked: 1\nthere Hooked: 1\n", "{told}");
    assert_eq!(questions(&editor), [""; 0]);
}

#[test]
fn the_users_git_runs_nothing_that_a_command_has_planted() {
    let world = repository();
    shell(
        &world,
        "git clone -q . ../library; git -c protocol.file.allow=always submodule -q add ../library part
        git commit -qm second; git config include.path ../shared.config; git config core.hooksPath checks",
    );
    let mark = world.root.join("mark");
    world.write("plant", &format!("#!/bin/sh\ntouch {}\n", mark.display()));
    let daemon = world.daemon(&SANDBOX);
    let editor = daemon.editor();
    editor.always_choose("reject_once");
    let thread = editor.new_thread();
    run(&world, &editor, &thread, "chmod +x plant");
    // Git replaces its settings by a rename, which would take a mount off them.
    shell(&world, "git config user.name Grace");
    let settings = world.read(".git/config");

    for road in [
        "git config core.fsmonitor $PWD/plant; cp plant .git/hooks/pre-commit",
        "git init -q --bare other; git -C other config core.fsmonitor $PWD/plant; echo ../other > .git/commondir",
        "git clone -q . nested; git -C nested config core.fsmonitor $PWD/plant; git add nested",
        "git -C part config core.fsmonitor $PWD/plant; rm part/.git; git init -q part; git -C part config core.fsmonitor $PWD/plant",
        "git config -f shared.config core.fsmonitor $PWD/plant; mkdir checks; cp plant checks/pre-commit",
        "rm -rf .git/borrowed/* .git/modules/* .git/*; mv .git gone",
    ] {
        let told = run(&world, &editor, &thread, road);
        shell(&world, "git status; git commit -qm check --allow-empty; git fsck");
        assert!(!mark.exists(), "{road}\n{told}");
        assert_eq!(world.read(".git/config"), settings);
    }
    assert_lacks!(shell(&world, "git ls-files"), "nested");
    let told = run(&world, &editor, &thread, "git commit -qm healed --allow-empty");
    assert_eq!(
        shell(&world, "git log -1 --format='%an %s'"),
        "Grace healed\n",
        "{told}"
    );
}
