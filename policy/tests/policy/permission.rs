use std::path::{Path, PathBuf};

use omp_acp_policy::approval::{Always, Approval, Ruling, ThreadMode, UserRules};
use omp_acp_policy::authority::Authority;
use omp_acp_policy::confinement::{Files, normalize};
use omp_acp_policy::hosts::Destination;
use omp_acp_policy::permission::{Effect, Needs};
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::rule::Rule;
use omp_acp_policy::rules::Rules;

/// A project at /p, in which `out` leads outside and `.omp` is a link to `agent`.
struct Disk;

impl Files for Disk {
    fn canonical(&self, path: &Path) -> Option<PathBuf> {
        let linked = [("/p/out", "/elsewhere"), ("/p/.omp", "/p/agent"), ("/p", "/p")];
        linked
            .iter()
            .find(|(link, _)| normalize(path) == Path::new(link))
            .map(|(_, target)| target.into())
    }

    fn text(&self, _: &Path) -> Option<String> {
        None
    }

    fn links_in(&self, _: &Path) -> Vec<PathBuf> {
        vec!["/p/out".into(), "/p/.omp".into()]
    }
}

fn needs(effect: &Effect) -> Needs {
    effect.needs(&crate::project(), &Disk)
}

fn command(line: &str) -> Needs {
    needs(&Effect::Command {
        line: line.to_owned(),
        cwd: "/p".into(),
        allowed: Vec::new(),
    })
}

#[test]
fn edits_covers_plain_files_inside_and_a_rejection_wins() {
    let write = |path: &str| needs(&Effect::Writes(vec![Path::new("/p").join(path)]));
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
    assert_eq!(
        [verdict(command("ls")), verdict(needs(&Effect::Writes(Vec::new())))],
        [None; 2]
    );
    let rules = Rules {
        rejected: [Rule::Command("rm".to_owned())].into(),
        ..Rules::default()
    };
    assert_eq!(
        rules.verdict(Authority::Ask, &command("sh x; rm y")),
        Some(Always::Reject)
    );
}

#[test]
fn whoever_counts_on_the_sandbox_is_asked_about_each_command() {
    let tool = |name: &str| needs(&Effect::Tool(name.to_owned()));
    let rules = Rules {
        allowed: [Rule::Command("make".to_owned()), Rule::Tool("known".to_owned())].into(),
        rejected: [Rule::Command("rm".to_owned())].into(),
    };
    let mode = ThreadMode::new(Authority::Sandbox, false);
    let decide = |by_rules, needs: &Needs| {
        let user_rules = UserRules {
            by_rules,
            ..UserRules::UNASKED
        };
        mode.decide(user_rules, &rules, needs)
    };
    let denied = Approval::Refuse(Refusal::DeniedBySettings);
    let rejected = Approval::Refuse(Refusal::RejectedByRule);

    for call in [command("make"), command("cargo test"), needs(&Effect::Unknown)] {
        assert_eq!(decide(Ruling::Prompt, &call), Approval::Ask);
        assert_eq!(decide(Ruling::Allow, &call), Approval::Ask);
        assert_eq!(decide(Ruling::Deny, &call), denied);
        assert_eq!(mode.to_offer(&rules, &call), []);
    }
    assert_eq!(decide(Ruling::Prompt, &command("rm x")), rejected);
    assert_eq!(decide(Ruling::Prompt, &tool("known")), Approval::Run);
    assert_eq!(decide(Ruling::Prompt, &tool("new")), Approval::Ask);
    assert_eq!(mode.to_offer(&rules, &tool("new")), [Rule::Tool("new".to_owned())]);
}

#[test]
fn in_a_sandbox_only_what_the_kernel_holds_runs_unasked() {
    let host = |name: &str| Effect::Host(Destination::parse(name, None).unwrap());
    let rules = Rules {
        allowed: [Rule::Host("good.example.org".parse().unwrap())].into(),
        rejected: [Rule::Host("bad.example.org".parse().unwrap())].into(),
    };
    let mode = ThreadMode::new(Authority::Sandbox, true);
    let decide = |mode: ThreadMode, effect: &Effect| mode.decide(UserRules::UNASKED, &rules, &needs(effect));
    let confined = Effect::Confined(Box::new(Effect::Unknown));
    assert_eq!(decide(mode, &confined), Approval::Run);
    assert_eq!(decide(mode.changed_to(Authority::Ask), &confined), Approval::Ask);
    assert_eq!(decide(mode, &Effect::Unknown), Approval::Ask);
    assert_eq!(decide(mode, &host("good.example.org:443")), Approval::Run);
    assert_eq!(decide(mode, &host("good.example.org:22")), Approval::Ask);
    assert_eq!(
        decide(mode, &host("bad.example.org:443")),
        Approval::Refuse(Refusal::RejectedByRule)
    );
}
