//! Git in a sandbox: commits reach the user's repository, and nothing that git would run does.

use omp_acp_tests::*;

use crate::checkpoints::shell;
use crate::sandbox::{inside, printed, run};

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

    let work = "git switch -qc topic && echo new > new.txt && git add -A && git commit -qm inside";
    assert_eq!(run(&world, work), "");
    assert_eq!(
        shell(&world, "git log -1 --format='%an %B' topic"),
        "Ada inside\nHooked: 1\n\n"
    );
    assert_eq!(shell(&world, "git status --short --branch"), "## main\n?? new.txt\n");

    let told = run(&world, "git -C part remote -v; grep -rs SECRET .git");
    assert_has!(told, "https://example.com/part.git");
    assert_lacks!(told, "SECRET");

    for place in ["../linked", "folder", "part"] {
        let work =
            format!("echo x > made; git add made && git commit -qm 'in {place}'; test -f .git && echo broken > .git");
        let told = printed(inside(&world, &[], &work).current_dir(world.project.join(place)));
        assert_has!(told, "is kept as");
        let look = format!("cd {place}; git log --format=%s --branches='sandbox-*' --not HEAD");
        assert_has!(shell(&world, &look), format!("in {place}"));
    }
}

#[test]
fn the_users_git_runs_nothing_that_a_command_has_planted_in_its_git_directory() {
    let world = repository();
    shell(
        &world,
        "git clone -q . ../library; git -c protocol.file.allow=always submodule -q add ../library part
        git commit -qm second",
    );
    let mark = world.root.join("mark");
    world.write("plant", &format!("#!/bin/sh\ntouch {}\n", mark.display()));
    shell(&world, "chmod +x plant");
    let settings = world.read(".git/config");

    for road in [
        "git config core.fsmonitor $PWD/plant; cp plant .git/hooks/pre-commit",
        "git init -q --bare other; git -C other config core.fsmonitor $PWD/plant; echo ../other > .git/commondir",
        "git clone -q . nested; git -C nested config core.fsmonitor $PWD/plant; git add nested",
        "rm -rf .git/borrowed/* .git/modules/* .git/*; mv .git gone",
    ] {
        let told = run(&world, road);
        shell(&world, "git status; git commit -qm check --allow-empty; git fsck");
        assert!(!mark.exists(), "{road}\n{told}");
        assert_eq!(world.read(".git/config"), settings);
    }
    assert_lacks!(shell(&world, "git ls-files"), "nested");
}
