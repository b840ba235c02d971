//! Git in a sandbox: all of it works, commits reach the user's repository by applying, and nothing that git would run does.

use omp_acp_tests::*;

use crate::checkpoints::shell;
use crate::sandbox::{SANDBOX, Work};

const LOG: &str = "git log --format=%s";

fn repository() -> World {
    let world = World::new();
    let identity = "[user]\nname = Ada\nemail = ada@example.com\n";
    world.write(world.home.join(".gitconfig"), identity);
    shell(&world, "git init -q -b main; git add -A; git commit -qm first");
    world
}

#[test]
fn git_works_across_dotfiles_with_the_users_name_and_hooks_and_the_branch_moves_forward() {
    let world = repository();
    shell(
        &world,
        r#"git remote add origin https://me:SECRET@example.com/whole.git
        git switch -qc style; echo tabs > .prettierrc; git add -A; git commit -qm style; git switch -q main
        printf '#!/bin/sh\necho "Hooked: $OMP_ACP_SANDBOX" >> "$1"\n' > .git/hooks/commit-msg; chmod +x .git/hooks/commit-msg
        git config commit.gpgsign true; echo uncommitted >> notes.txt"#,
    );
    let work = Work::new(&world);
    let told = work.run(
        "set -e; git status --short; git remote -v; ! grep -rs SECRET .git; touch .new; git stash -qu; git switch -q style; \
         cat .prettierrc; git switch -q main; git stash pop -q; rm .new; echo new > new.txt; git add new.txt; git commit -qm inside",
    );
    assert_has!(told, " M notes.txt\norigin\thttps://example.com/whole.git");
    assert_has!(told, "tabs\n");
    assert_has!(told, "1 file and the commits of `main`");
    assert_eq!(shell(&world, LOG), "first\n");

    assert_has!(work.say("/apply"), "these are not signed");
    assert_eq!(
        shell(&world, "git log -1 --format='%an %B'"),
        "Ada inside\nHooked: 1\n\n"
    );
    assert_eq!(shell(&world, "git status --short --branch"), "## main\n M notes.txt\n");

    work.say("/undo");
    assert_eq!(
        shell(&world, &format!("{LOG}; git status --short")),
        "first\n M notes.txt\n"
    );
    work.say("/undo");
    assert_has!(
        work.run(&format!("{LOG}; git status --short; echo end")),
        "first\n M notes.txt\nend"
    );
}

#[test]
fn the_users_merge_comes_in_and_a_branch_that_has_moved_is_left_alone() {
    let world = repository();
    shell(
        &world,
        "git switch -qc theirs; echo theirs > .npmrc; git add -A; git commit -qm theirs; git switch -q main",
    );
    let work = Work::new(&world);
    work.say("hello");
    shell(&world, "git merge -q theirs");
    let told = work.run(&format!(
        "git status --short; {LOG}; echo a > a; git add -A; git commit -qm agent; git show --stat"
    ));
    assert!(told.starts_with("theirs\nfirst\n"), "{told}");
    assert_has!(told, "1 file changed");

    // The commits that wait stand on objects which the user's repository then drops.
    shell(
        &world,
        "git reset -q --hard HEAD~; git branch -qD theirs; git reflog expire --expire=now --all; git gc -q --prune=now",
    );
    let told = work.say("/apply");
    assert_has!(told, "`main` has arrived as `sandbox-main-");
    assert_eq!(
        shell(
            &world,
            &format!("git fsck --no-dangling; {LOG}; {LOG} --branches='sandbox-*'")
        ),
        "first\nagent\ntheirs\nfirst\n"
    );
    assert_has!(work.say("/apply"), "Nothing waits");
}

#[test]
fn the_branch_moves_only_once_every_file_is_applied_and_other_commits_arrive_as_branches() {
    let world = repository();
    shell(&world, "git branch other");
    let work = Work::new(&world);
    work.run(
        "commit() { echo $1 > $1; git add -A; git commit -qm $1; }; git switch -q other; commit on-other; \
         git switch -qc topic main; commit on-topic; git switch -q main; commit .protected; echo x > stashed; git stash -qu",
    );
    let told = work.say("/apply");
    assert_has!(told, "not all files of its commits are applied");
    let branches = "git for-each-ref --format='%(refname:short) %(subject)' | sed -E 's/-[0-9a-f]{10}//; s/WIP.*/WIP/'";
    let arrived = "other first\nsandbox-main .protected\nsandbox-other on-other\nsandbox-stash WIP\ntopic on-topic\n";
    assert_eq!(shell(&world, branches), format!("main first\n{arrived}"));

    work.editor.always_choose("allow_once");
    work.say("/apply");
    assert_eq!(
        shell(&world, branches),
        format!("main .protected\n{}", arrived.replace("sandbox-main .protected\n", ""))
    );
    assert_eq!(shell(&world, "git status --short --branch"), "## main\n");
}

#[test]
fn a_repository_that_the_agent_makes_arrives_with_its_commits_and_without_its_settings() {
    let world = World::new();
    world.write(
        world.home.join(".gitconfig"),
        "[user]\nname = Ada\nemail = ada@example.com\n",
    );
    let work = Work::new(&world);
    work.editor.always_choose("allow_once");
    let told = work.run(
        "git init -q -b trunk; echo built > .gitignore; mkdir built; touch built/big; git config core.fsmonitor PLANTED; \
         git -c core.fsmonitor= add -A; git -c core.fsmonitor= commit -qm start; git config --unset core.fsmonitor; \
         git config alias.st PLANTED; echo PLANTED > .git/hooks/pre-push",
    );
    assert_has!(told, "Made a repository");
    assert_eq!(
        shell(&world, "git status --short --branch; git log --format='%an %s'; ls"),
        "## trunk\nAda start\nnotes.txt\n"
    );
    assert_eq!(shell(&world, "grep -rl PLANTED .git || true"), "");

    shell(&world, "echo user > user; git add -A; git commit -qm user");
    work.run("echo more > more; git add -A; git commit -qm more");
    assert_eq!(
        shell(&world, &format!("{LOG}; git status --short")),
        "more\nuser\nstart\n"
    );
}

#[test]
fn commits_reach_the_user_from_a_worktree_a_subfolder_and_a_submodule() {
    let world = repository();
    shell(
        &world,
        "git clone -q . ../library; git -c protocol.file.allow=always submodule -q add ../library part
        mkdir folder; echo x > folder/x; git add -A; git commit -qm second; git worktree add -q ../linked",
    );
    let mut work = Work::new(&world);
    work.editor.always_choose("allow_once");
    for place in ["../linked", "folder", "part"] {
        let cwd = world.project.join(place).canonicalize().unwrap();
        work.thread = work.editor.new_thread_with(json!({"cwd": cwd}));
        let told = work.run(&format!(
            "git status --short; echo x > made; git add made; git commit -qm 'in {place}'"
        ));
        let look = format!("cd {place}; {LOG} -1; git status --short");
        assert_eq!(shell(&world, &look), format!("in {place}\n"), "{told}");
    }
}

#[test]
fn nothing_that_is_planted_in_the_copys_git_directory_runs_outside() {
    let world = repository();
    let mark = world.root.join("mark");
    world.write("plant", &format!("#!/bin/sh\ntouch {}\n", mark.display()));
    shell(&world, "chmod +x plant");
    let settings = world.read(".git/config");
    let work = Work::new(&world);
    work.editor.always_choose("allow_once");
    for road in [
        "git commit -qm one --allow-empty; git config core.fsmonitor $PWD/plant; cp plant .git/hooks/reference-transaction",
        "git clone -q . nested; git -C nested config core.fsmonitor $PWD/plant; git add nested; git commit -qm two",
        "git init -q --bare other; git -C other config core.fsmonitor $PWD/plant; echo ../other > .git/commondir",
        "rm -rf /omp-acp/lent/* .git/*; mv .git gone; ln -s ~/.ssh .git",
    ] {
        let told = work.run(road);
        shell(&world, "git status; git commit -qm check --allow-empty; git fsck");
        assert!(!mark.exists(), "{road}\n{told}");
        assert_eq!(world.read(".git/config"), settings);
    }
}

#[test]
fn doctor_names_what_an_earlier_release_has_left_behind() {
    let world = repository();
    let daemon = world.daemon(&SANDBOX);
    let editor = daemon.editor();
    let thread = editor.new_thread_in_mode("ask");
    world.write(world.state().join(format!("aside/{thread}/1/.env.local")), "kept");
    let private = world.state().join(format!("sandboxes/{thread}/git/0123/git"));
    shell(
        &world,
        &format!(
            "git clone -q . ../left; cd ../left; git switch -qc lost; git commit -qm lost --allow-empty
            mkdir -p {0}; cp -r .git/. {0}",
            private.display()
        ),
    );
    let printed = String::from_utf8(daemon.command(&["doctor"]).output().unwrap().stdout).unwrap();
    let left: Vec<&str> = printed
        .lines()
        .filter(|line| line.contains(world.project.to_str().unwrap()) && line.contains(&thread))
        .collect();
    assert_eq!(left.len(), 2, "{printed}");
    assert_has!(left[0], "/1/.env.local");
    assert_has!(left[1], "lost");
}

#[test]
fn the_copy_follows_again_once_its_commits_have_arrived_and_a_discarded_file_keeps_the_branch_back() {
    let world = repository();
    let work = Work::new(&world);
    work.run("echo agent > notes.txt; git commit -qam rejected");
    world.write("notes.txt", "user\n");
    work.say("/discard notes.txt");
    assert_has!(work.say("/apply"), "not all files of its commits are applied");

    shell(&world, "git commit -qam user");
    work.editor.always_choose("allow_once");
    work.run("touch more; git add -A; git commit -qm more");
    assert_eq!(
        shell(&world, &format!("{LOG}; git status --short")),
        "more\nuser\nfirst\n"
    );
}

#[test]
fn undo_brings_back_a_stash_and_never_removes_the_branch_that_the_user_is_on() {
    let world = repository();
    let work = Work::new(&world);
    work.run("echo stashed > notes.txt; git stash -q");
    work.run("git stash pop -q");
    work.say("/undo");
    assert_has!(work.say("/discard"), "the commits of stash");
    work.say("/undo");
    assert_has!(
        work.run("git stash pop -q; git switch -qc topic; git commit -qam topic; cat notes.txt"),
        "stashed"
    );

    work.say("/apply");
    shell(&world, "git add -A; git switch -q topic");
    assert_has!(work.say("/undo"), "`topic` stays: you have it checked out");
    assert_eq!(shell(&world, LOG), "topic\nfirst\n");
}

#[test]
fn no_repository_is_made_without_a_yes_and_nothing_that_git_runs_is_plain() {
    let world = World::new();
    let work = Work::new(&world);
    work.run("git init -q; mkdir empty; echo {} > .prettierrc");
    assert_eq!(shell(&world, "ls -A"), "notes.txt\n");

    let world = repository();
    world.write("scripts/check", "true\n");
    world.link(".git/hooks/pre-push", "../../scripts/check");
    let work = Work::new(&world);
    work.run("echo false > scripts/check; git init -q --bare --template= fixture; echo x > plain");
    let told = work.say("/apply");
    assert_has!(told, "without a yes: `fixture/HEAD`, `scripts/check`.");
    assert_has!(told, "Never applied, since git would obey it: `fixture/config`");
}

#[test]
fn neither_a_stash_of_the_users_work_nor_an_unfinished_merge_is_applied_by_a_rule() {
    let world = repository();
    shell(
        &world,
        "git switch -qc theirs; echo theirs > shared; git add -A; git commit -qm theirs; git switch -q main",
    );
    shell(
        &world,
        "echo ours > shared; git add -A; git commit -qm ours; echo work >> notes.txt; echo mine > new",
    );
    let work = Work::new(&world);
    work.editor.always_choose("allow_always");
    assert_has!(
        work.run("git stash -qu; echo x > plain"),
        "your uncommitted work: `new`, `notes.txt`."
    );
    assert_has!(work.run("git merge theirs"), "in the middle of a merge");
    assert_eq!(
        shell(&world, "cat plain new shared; tail -n1 notes.txt"),
        "x\nmine\nours\nwork\n"
    );
}

#[test]
fn a_branch_that_cannot_follow_gets_the_users_commits_under_a_name() {
    let world = repository();
    let work = Work::new(&world);
    work.run("touch agent; git add -A; git commit -qm agent");
    shell(&world, "touch user; git add -A; git commit -qm user");
    let told = work.run(&format!(
        "git add -A; git commit -qm same; git rebase -q user/latest 2> /dev/null; {LOG}"
    ));
    assert!(told.starts_with("agent\nuser\nfirst\n"), "{told}");
    assert_has!(told, "as `user/latest`");
}
