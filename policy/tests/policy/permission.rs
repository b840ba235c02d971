use std::path::{Path, PathBuf};

use omp_acp_policy::approval::Always;
use omp_acp_policy::authority::Authority;
use omp_acp_policy::confinement::{Confinement, Files, normalize};
use omp_acp_policy::permission::{Effect, Needs};
use omp_acp_policy::rule::Rule;
use omp_acp_policy::rules::Rules;
use proptest::prelude::*;

/// A project at /p, in which `out` leads outside and `.omp` is a link to `agent`.
struct Disk;

impl Files for Disk {
    fn canonical(&self, path: &Path) -> Option<PathBuf> {
        let linked = [("/p/out", "/elsewhere"), ("/p/.omp", "/p/agent"), ("/p", "/p")];
        linked.iter().find(|(link, _)| normalize(path) == Path::new(link)).map(|(_, target)| target.into())
    }

    fn text(&self, _: &Path) -> Option<String> {
        None
    }

    fn links_in(&self, _: &Path) -> Vec<PathBuf> {
        vec!["/p/out".into(), "/p/.omp".into()]
    }
}

fn needs(effect: Effect) -> Needs {
    let (more_directories, libraries, protected) = Default::default();
    effect.needs(&Confinement { cwd: "/p".into(), home: "/home".into(), more_directories, libraries, protected }, &Disk)
}

fn command(line: &str) -> Needs {
    needs(Effect::Command { line: line.to_owned(), cwd: "/p".into(), allowed: Vec::new() })
}

fn is_allowed(line: &str) -> bool {
    let allowed = ["git log", "head", "echo", "cat", "cd", "npm run test"].map(|words| Rule::Command(words.to_owned()));
    Rules { allowed: allowed.into(), ..Rules::default() }.verdict(Authority::Ask, &command(line)) == Some(Always::Allow)
}

#[test]
fn a_line_is_allowed_if_every_part_is() {
    for line in [
        "git log",
        "git  'log' --pretty=format:%h -5 -- '*.rs' src/*.rs",
        "git log 2>&1 | head -3",
        "cd src && git log; echo $? \"$HOME\" ~",
        "git log $(echo main) `echo a` >/dev/null",
        "cat <(git log) < notes",
        "echo \"$(cat <<'EOF'\n$(rm x)\nEOF\n)\"",
        "npm run test -- -t 'a; rm b'",
        "git log # ; rm x",
        "git log HEAD@{1} --since=\"$WHEN\"",
    ] {
        assert!(is_allowed(line), "{line}");
    }
    for line in [
        "",
        "rm -rf x",
        "git push",
        "git",
        "git log; rm x",
        "git log\nrm x",
        "git log & rm x",
        "git log || rm x",
        "git log | sh",
        "git log $(rm x)",
        "git log \"`rm x`\"",
        "git log ${A:-$(rm x)}",
        "git log $((a[$(rm x)]))",
        "cat <(rm x)",
        "cat <<EOF\n$(rm x)\nEOF",
        "cat <<< $(rm x)",
        "git log > x",
        "git log &>> x",
        "git log >& x",
        "git log > >(rm x)",
        "cat < /dev/tcp/host/80",
        "A=1 git log",
        "A=1; git log",
        "git -c core.pager=x log",
        "git log --output=x",
        "git log --out\\put x",
        "git log --output=$HOME/x",
        "git log {--output,x}",
        "git log *(e:x:)",
        "./git log",
        "$A log",
        "git $A",
        "git lo*",
        "npm run other",
        "(rm x)",
        "{ rm x; }",
        "git() { rm x; }; git log",
        "git log 'open",
        "git log\r",
        "if git log; then rm x; fi",
        "git log $'\\x2d-output=x'",
    ] {
        assert!(!is_allowed(line), "{line}");
    }
}

#[test]
fn what_runs_other_things_gets_no_rule() {
    let offered = |line: &str| Rules::default().to_offer(Authority::Ask, &command(line));
    for line in [
        "sh -c ls",
        "/bin/bash x",
        "python3.12 x.py",
        "env ls",
        "xargs rm",
        "find . -delete",
        "sudo ls",
        "npx x",
        "uv run x",
        "bundle exec x",
        "git -C x log",
        "git config a b",
        "cargo +nightly test",
        "sed -n 1p x",
        "eval ls",
        ". x",
        "sort -o x",
        "ls > ../x",
        "ls > .git/config",
        "cd a && ls > x",
    ] {
        assert_eq!(offered(line), [], "{line}");
    }
    let [build, tail] = ["cargo build", "tail"].map(|words| Rule::Command(words.to_owned()));
    assert_eq!(offered("cargo build --release | tail -1 > log"), [build, tail, Rule::Writes]);
    assert!(!needs(Effect::Command { line: "ls".to_owned(), cwd: "/other".into(), allowed: Vec::new() }).is_whole);
}

#[test]
fn edits_covers_plain_files_inside_and_a_rejection_wins() {
    let write = |path: &str| needs(Effect::Writes(vec![Path::new("/p").join(path)]));
    let verdict = |needs: Needs| Rules::default().verdict(Authority::Edits, &needs);
    for path in ["src/new/a.rs", ".gitignore", "AGENTS.md"] {
        assert_eq!(verdict(write(path)), Some(Always::Allow), "{path}");
    }
    for path in [
        "../x",
        "out/x",
        ".git/hooks/x",
        "a/.GIT/config",
        ".vscode/tasks.json",
        ".envrc",
        "bunfig.toml",
        "a/../.mcp.json",
        "agent/extensions/x.ts",
    ] {
        assert_eq!(verdict(write(path)), None, "{path}");
    }
    assert_eq!([verdict(command("ls")), verdict(needs(Effect::Writes(Vec::new())))], [None; 2]);
    let rules = Rules { rejected: [Rule::Command("rm".to_owned())].into(), ..Rules::default() };
    assert_eq!(rules.verdict(Authority::Ask, &command("sh x; rm y")), Some(Always::Reject));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_line_gets_a_verdict(noise in "[a $(){}\\[\\]`'\"\\\\<>|&;#!\n]{0,40}") {
        let line = format!("rm x; git log {noise}");
        prop_assert!(!is_allowed(&line));
    }
}
