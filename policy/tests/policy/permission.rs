use std::path::{Path, PathBuf};

use omp_acp_policy::approval::Always;
use omp_acp_policy::authority::Authority;
use omp_acp_policy::confinement::{Confinement, Files, normalize};
use omp_acp_policy::permission::{Effect, Needs};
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
    let confinement = Confinement {
        cwd: "/p".into(),
        home: "/home".into(),
        more_directories: Vec::new(),
        libraries: Vec::new(),
        protected: Vec::new(),
    };
    effect.needs(&confinement, &Disk)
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
