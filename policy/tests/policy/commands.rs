use std::path::{Path, PathBuf};

use omp_acp_policy::approval::Always;
use omp_acp_policy::authority::Authority;
use omp_acp_policy::confinement::{Facts, Files, normalize};
use omp_acp_policy::permission::Needs;
use omp_acp_policy::rule::Rule;
use omp_acp_policy::rules::Rules;
use omp_acp_policy::{limits, shell};
use proptest::prelude::*;

/// A project at /p, in which `out` leads outside, `bare` is a repository and `tool` is executable.
struct Disk;

impl Files for Disk {
    fn canonical(&self, path: &Path) -> Option<PathBuf> {
        if path == Path::new("/p/out") {
            return Some("/elsewhere/deep".into());
        }
        if path == Path::new("/p") {
            return Some(path.to_owned());
        }
        None
    }

    fn text(&self, _: &Path) -> Option<String> {
        None
    }

    fn facts(&self, path: &Path) -> Option<Facts> {
        match normalize(path).to_str()? {
            "/p/src" | "/p/test" => Some(Facts {
                is_folder: true,
                ..Facts::default()
            }),
            "/p/tool" => Some(Facts {
                is_executable: true,
                ..Facts::default()
            }),
            "/p/a" | "/p/clear" | "/p/bare/HEAD" => Some(Facts::default()),
            _ => None,
        }
    }
}

fn needs_beside(line: &str, allowed: &[String]) -> Needs {
    shell::needs(line, Path::new("/p"), allowed, &crate::project(), &Disk)
}

fn needs(line: &str) -> Needs {
    needs_beside(line, &[])
}

#[track_caller]
fn assert_rules(line: &str, expected: &[Rule]) {
    let needs = needs(line);
    assert!(needs.is_whole, "{line}");
    assert_eq!(Vec::from_iter(needs.rules), expected, "{line}");
}

fn command(words: &str) -> Rule {
    Rule::Command(words.to_owned())
}

#[test]
fn a_days_commands_ask_eleven_times_and_then_never() {
    let lists: serde_json::Value = serde_json::from_str(include_str!("../../../tests/fixtures/commands.json")).unwrap();
    let mut rules = Rules::default();
    let mut questions = 0;
    for line in lists["ordinary"].as_array().unwrap() {
        let needs = needs(line.as_str().unwrap());
        if rules.verdict(Authority::Ask, &needs).is_none() {
            questions += 1;
            rules.add(Always::Allow, &rules.to_offer(Authority::Ask, &needs));
        }
        assert_eq!(rules.verdict(Authority::Ask, &needs), Some(Always::Allow), "{line}");
    }
    assert_eq!(questions, 11);
}

#[test]
fn one_rule_covers_what_only_looks() {
    for line in [
        "git  'log' --pretty=format:%h -5 HEAD~2..HEAD^ -- '*.rs' src/*.rs",
        "cd src && git log 2>&1 | head -3; echo \"status $?\"",
        "grep -rn --include=*.rs -A3 \"a\\|b$\" . 2>/dev/null | sort -k2 | uniq -c",
        "find . -name '*.rs' ! -path './target/*' \\( -type f \\) -mtime -2",
        "# what is there\nls * \\\n  -la",
        "git stash show -p stash@{0}; git branch -vv; git tag -l 'v*'; git remote -v",
        "time jq -r '.a | .[]' < a; date +%F; printf '%s\\n' a; test -f a",
        "git diff -- *.rs",
        "git rev-list --count HEAD; git ls-tree -r HEAD; git reflog; git worktree list; git branch --merged",
        "tree -aL 2 -I target",
    ] {
        assert_rules(line, &[Rule::Looks]);
    }
}

#[test]
fn any_other_rule_names_all_that_chooses_the_code() {
    for (line, rule) in [
        ("git stash -u", "git stash"),
        ("git stash clear", "git stash clear"),
        ("git push -u origin work", "git push origin work"),
        ("npm test", "npm test"),
        ("npm run test -- -t 'a; rm b'", "npm run test"),
        ("docker compose up -d web", "docker compose up"),
        ("docker --debug rm", "docker --debug rm"),
        ("make all CC=x", "make all CC=x"),
        ("make test '_x!=touch b'", "make test \"_x!=touch b\""),
        ("make test -s clear", "make test -s clear"),
        ("docker compose -f x.yml down", "docker compose -f x.yml down"),
        ("go test -count=1 -cover -race ./...", "go test"),
        ("pip install -e .", "pip install"),
        ("node -v", "node --version"),
        ("ruff check src", "ruff check"),
        ("bash build.sh fast", "bash build.sh"),
        ("uv run python3 -m pytest -k a", "uv run python3 -m pytest"),
        ("GIT_PAGER='a b' git log", "GIT_PAGER=\"a b\" git log"),
        ("cp a src", "cp"),
        ("rm -f a", "rm"),
    ] {
        assert_rules(line, &[command(rule)]);
    }
    assert_rules(
        "cd src && cargo build > ../log",
        &[Rule::Looks, command("cargo build"), Rule::Writes],
    );
}

#[test]
fn a_quoted_here_document_is_known_whatever_it_holds() {
    let prose = "don't `a` [b] 1) $(c) \" é if for case {{{{{{{{{{\n".repeat(200);
    let paired = "fix(a): don't `b()` [c] $(d) ${e} \"é\" if for case\n\nit's done\n".repeat(200);
    for opening in ["<<'EOF'", "<<\"EOF\"", "<<\\EOF", "<<-'EOF'", "<< 'EOF'"] {
        assert_rules(
            &format!("git commit -F - {opening} && ls\n{prose}EOF\nls"),
            &[Rule::Looks, command("git commit")],
        );
        for text in [&paired, "1) it's\n2) é :-(\n", "- a list\n"] {
            assert_rules(
                &format!("git commit -am \"$(cat {opening}\n{text}EOF\n)\""),
                &[command("git commit")],
            );
        }
    }
    assert_rules("cat <<EOF\nit's (plain\nEOF", &[Rule::Looks]);
}

const UNKNOWN_WORDS: &[&str] = &[
    "",
    "git log $A",
    "git log \"$A\"",
    "git log `ls`",
    "git log {--output,x}",
    "git log *",
    "git log *(e:x:)",
    "git log $'\\x2d'",
    "git log 'open",
    "git log\r",
    "ls # ; rm x",
    "ls & ls",
    "(ls)",
    "{ ls; }",
    "ls() { ls; }",
    "if ls; then ls; fi",
    "A=1; ls",
    "A=~/x ls",
    "cat <(ls)",
    "echo $?[a]",
    "ls =ls",
    "ls &&",
    "echo 'local://%24'",
    "cat <<EOF\n$(rm x)\nEOF",
    "cat <<'EOF'\nopen",
    "git log \"$(cat <<'EOF'\n)--output=x\nEOF\n)\"",
    "git commit -m \"$(cat <<'EOF'\n( `rm x`\nEOF\n)\"",
    "git commit -m \"$(cat <<'EOF'\n(\nEOF)\n$(rm x)\nEOF\n)\"",
];

const HARMFUL_OPTIONS: &[&str] = &[
    "git log --out\\put x",
    "git log --output=x",
    "git -c a=b log",
    "git branch new",
    "git branch -rD a",
    "git tag v1",
    "git remote -v add a b",
    "git stash -q clear",
    "git stash list -- --output=x",
    "git grep -Ox a",
    "git config a b",
    "git commit -e",
    "git restore .envrc",
    "git push --force",
    "uniq a b",
    "uniq - b",
    "uniq a -c",
    "uniq s*",
    "sort -ro x",
    "jq -ri . a",
    "sed -n 1wx a",
    "sed -i 1p a",
    "find . -delete",
    "rg --pre x a",
    "date 0101",
    "printf -v a b",
    "printf %n a",
    "test -v a",
    "tree -o x",
    "tree -Io x ../a",
    "tree -Lo 1 ../a",
    "jq --arg x -- -i . a",
    "make test '-sEx!=touch b'",
    "make -f- <<'EOF'\nall:;touch ../b\nEOF",
    "echo 'all:;touch ../b' | make -f /dev/stdin",
    "make --file=-",
    "patch -p1 < a",
    "docker compose -f a run web sh",
    "git restore '\\.envrc'",
    "git checkout other -- src",
    "git checkout -- a",
    "file -C",
    "/usr/bin/uniq a b",
];

const WRONG_PLACES: &[&str] = &[
    "ls > ../x",
    "ls > .git/config",
    "ls >& x",
    "ls >! x",
    "ls > out/x",
    "ls > skill://a/b",
    "cat < /dev/tcp/a/1",
    "cd .. && ls",
    "cd && ls",
    "cd - && ls",
    "cd out && ls",
    "cd '~' && ls",
    "cd .git && ls > config",
    "cd src; ls > ../x",
    "cd src || ls > ../x",
    "ls || cd src && ls > ../x",
    "cd src | ls > ../x",
    "time cd .. && ls > x",
    "git -C .. log",
    "git -C bare/sub log",
    "cd bare && git status",
    "rm -r src",
    "rm ../x",
    "mv src b",
    "cp tool b",
    "cp a .envrc",
    "tee out/x",
    "cargo test --target-dir=../x",
    "cc -o../x",
    "npx prettier --write .vscode/tasks.json",
];

const RUNS_ANYTHING: &[&str] = &[
    "sh -c ls",
    "ls | sh",
    "python",
    "python -c a",
    "python -i a.py",
    "python -m timeit a",
    "bash ../x.sh",
    "node -e a",
    "npx",
    "npx -y a",
    "npx sh -c a",
    "npx rm a",
    "uv run python -c a",
    "npm",
    "npm run",
    "npm exec a",
    "npm -s exec a",
    "yarn node",
    "docker run a",
    "env ls",
    "xargs rm",
    "sudo ls",
    "eval ls",
    ". x",
    "cargo test --config a",
    "go test -exec a",
    "make -f -",
    "chmod +x a",
    "ln a b",
];

#[test]
fn no_rule_covers_what_is_unknown_or_beyond_the_harmless() {
    for line in [UNKNOWN_WORDS, HARMFUL_OPTIONS, WRONG_PLACES, RUNS_ANYTHING].concat() {
        assert!(!needs(line).is_whole, "{line}");
    }
    assert!(!needs(&format!("echo {}", "a".repeat(limits::COMMAND_BYTES))).is_whole);
}

#[test]
fn a_stored_rule_for_one_looking_program_covers_its_harmless_forms_only() {
    let stored = r#"[{"command": "git branch"}, {"command": "ls"}, "writes", {"tool": "a"}]"#;
    let rules = Rules {
        allowed: serde_json::from_str(stored).unwrap(),
        rejected: [command("cat")].into(),
    };
    let verdict = |line| rules.verdict(Authority::Ask, &needs(line));
    assert_eq!(verdict("git branch -r; ls"), Some(Always::Allow));
    assert_eq!(verdict("git branch -D work"), None);
    assert_eq!(verdict("ls | wc"), None);
    assert_eq!(verdict("cat a"), Some(Always::Reject));
}

#[test]
fn a_command_that_the_user_allows_needs_no_rule_but_its_redirections_count() {
    let allowed = shell::commands("awk  'a' 2>&1 | A=1 env; echo $B");
    assert_eq!(allowed, ["awk 'a'", "A=1 env"]);
    assert_eq!(
        needs_beside("awk 'a' && A=1 env", &allowed),
        Needs {
            is_whole: true,
            ..Needs::default()
        }
    );
    assert_eq!(needs_beside("awk 'a' > b", &allowed).rules, [Rule::Writes].into());
    assert!(!needs_beside("awk 'a' > ../b", &allowed).is_whole);
    assert!(!needs_beside("pushd .. && ls > b", &["pushd ..".to_owned()]).is_whole);
}

proptest! {
    #[test]
    fn nothing_after_a_command_hides_it(noise in "[aé@ $(){}\\[\\]`'\"\\\\<>|&;#!\n-]{0,40}") {
        let needs = needs(&format!("rm x; git log {noise}"));
        prop_assert!(needs.rules.contains(&command("rm")));
    }
}
