use std::path::{Path, PathBuf};

use omp_acp_policy::approval::Always;
use omp_acp_policy::authority::Authority;
use omp_acp_policy::confinement::{Confinement, Facts, Files, normalize};
use omp_acp_policy::permission::{Effect, Needs};
use omp_acp_policy::rule::Rule;
use omp_acp_policy::rules::Rules;

const LINKS: &[(&str, &str)] = &[
    ("/p/.husky", "/p/.github/scripts"),
    ("/p/.github/workflows/out.yml", "/elsewhere/out.yml"),
    ("/p/.github/workflows/hook.yml", "/p/.git/hooks/pre-commit"),
    ("/p/.npmignore", "/p/.mailmap"),
];
const HARD_LINK: &str = "/p/.github/workflows/shared.yml";

/// A project at /p, and a second directory at /lib.
struct Disk;

impl Files for Disk {
    fn canonical(&self, path: &Path) -> Option<PathBuf> {
        let (_, target) = LINKS.iter().find(|(link, _)| normalize(path) == Path::new(link))?;
        Some(target.into())
    }

    fn text(&self, _: &Path) -> Option<String> {
        None
    }

    fn links_in(&self, folder: &Path) -> Vec<PathBuf> {
        let links = LINKS.iter().map(|(link, _)| PathBuf::from(link));
        links.filter(|link| link.parent() == Some(folder)).collect()
    }

    fn facts(&self, path: &Path) -> Option<Facts> {
        Some(Facts {
            has_other_names: path == Path::new(HARD_LINK),
            ..Facts::default()
        })
    }
}

fn writes(paths: &[&str]) -> Needs {
    let confinement = Confinement {
        more_directories: vec!["/lib".into()],
        ..crate::project()
    };
    let paths = paths.iter().map(|path| Path::new("/p").join(path)).collect();
    Effect::Writes(paths).needs(&confinement, &Disk)
}

fn protected(path: &str) -> Rule {
    Rule::Protected(path.to_owned())
}

fn allowing(rule: Rule) -> Rules {
    Rules {
        allowed: [rule].into(),
        ..Rules::default()
    }
}

#[test]
fn a_protected_file_that_nothing_runs_is_offered_a_rule_that_counts_in_ask_and_edits() {
    for (path, named) in [
        (".github/workflows/ci.yml", ".github"),
        (".github/dependabot.yml", ".github"),
        (".github/CODEOWNERS", ".github"),
        (".circleci/config.yml", ".circleci"),
        (".gitlab-ci.yml", ".gitlab-ci.yml"),
        ("web/.nvmrc", "web/.nvmrc"),
        ("/lib/.github/workflows/ci.yml", "/lib/.github"),
    ] {
        let needs = writes(&[path]);
        for mode in [Authority::Ask, Authority::Edits] {
            assert_eq!(Rules::default().to_offer(mode, &needs), [protected(named)], "{path}");
            assert_eq!(allowing(Rule::Writes).verdict(mode, &needs), None, "{path}");
            assert_eq!(
                allowing(protected(named)).verdict(mode, &needs),
                Some(Always::Allow),
                "{path}"
            );
        }
    }
}

#[test]
fn no_rule_is_offered_or_counts_for_a_protected_file_that_may_be_run() {
    let rules = allowing(protected(".github"));
    for path in [
        ".git/config",
        ".git/.mailmap",
        ".gitattributes",
        ".gitmodules",
        ".omp/config.yml",
        ".vscode/tasks.json",
        ".envrc",
        ".env",
        ".cargo/config.toml",
        ".pre-commit-config.yaml",
        ".prettierrc",
        ".never-heard-of",
        "bunfig.toml",
        "node_modules/x/.github/workflows/ci.yml",
        ".github",
        ".github/hooks/start.json",
        ".github/hooks/start.yml",
        ".github/copilot/settings.json",
        ".github/mcp.json",
        ".github/lsp.yaml",
        ".github/actions/x/node_modules/y.js",
        ".github/workflows/.git/config",
        ".github/workflows/../../.envrc",
        ".github/scripts/pre-commit",
        ".github/workflows/out.yml",
        ".github/workflows/hook.yml",
        HARD_LINK,
        ".npmignore",
        ".nvmrc/below",
        "a`, `b/.nvmrc",
        "../other/.github/workflows/ci.yml",
    ] {
        let needs = writes(&[".github/workflows/ci.yml", path]);
        assert_eq!(rules.to_offer(Authority::Edits, &needs), [], "{path}");
        assert_eq!(rules.verdict(Authority::Edits, &needs), None, "{path}");
    }
}

#[test]
fn a_rule_for_a_protected_folder_covers_no_other_file() {
    let rules = allowing(protected(".github"));
    let offer = |other| rules.to_offer(Authority::Ask, &writes(&[".github/workflows/ci.yml", other]));
    assert_eq!(offer("a.txt"), [Rule::Writes]);
    assert_eq!(offer("web/.github/a.md"), [protected("web/.github")]);
    assert_eq!(offer("/lib/.github/a.md"), [protected("/lib/.github")]);
}

#[test]
fn rejected_writes_include_each_protected_file_that_is_not_allowed_by_name() {
    let mut rules = allowing(protected(".github"));
    rules.add(Always::Reject, &[Rule::Writes]);
    let verdict = |path| rules.verdict(Authority::Ask, &writes(&[path]));
    assert_eq!(verdict(".github/a.md"), Some(Always::Allow));
    assert_eq!(verdict(".nvmrc"), Some(Always::Reject));
    assert_eq!(verdict(".envrc"), Some(Always::Reject));
}
