//! Which of the user's git settings a sandbox gets.

/// One line of `git config --list`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    /// Its section and its last part are in lower case.
    pub key: String,
    pub value: String,
}

/// They hold no secret and name no program. `*` stands for a subsection.
const SHOWN: &[&str] = &[
    "user.name",
    "user.email",
    "author.name",
    "author.email",
    "committer.name",
    "committer.email",
    "core.repositoryformatversion",
    "core.autocrlf",
    "core.eol",
    "core.safecrlf",
    "core.filemode",
    "core.symlinks",
    "core.ignorecase",
    "core.precomposeunicode",
    "core.quotepath",
    "core.whitespace",
    "core.commentchar",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "extensions.objectformat",
    "extensions.partialclone",
    "init.defaultbranch",
    "i18n.commitencoding",
    "commit.cleanup",
    "diff.algorithm",
    "diff.renames",
    "merge.conflictstyle",
    "merge.ff",
    "pull.ff",
    "pull.rebase",
    "push.default",
    "rebase.autosquash",
    "rebase.autostash",
    "branch.*.merge",
    "branch.*.rebase",
    "remote.*.fetch",
    "remote.*.promisor",
    "remote.*.partialclonefilter",
    "submodule.active",
    "submodule.*.active",
    "submodule.*.ignore",
    // With no command beside it, git refuses a file that it would otherwise store unfiltered, such as unencrypted.
    "filter.*.required",
];
const ADDRESSES: &[&str] = &["remote.*.url", "remote.*.pushurl", "submodule.*.url", "branch.*.remote"];
/// Git LFS gets its usual commands, whatever the user's are.
const LFS: &[(&str, &str)] = &[
    ("filter.lfs.clean", "git-lfs clean -- %f"),
    ("filter.lfs.smudge", "git-lfs smudge -- %f"),
    ("filter.lfs.process", "git-lfs filter-process"),
];
const KNOWN_EXTENSIONS: &[&str] = &[
    "noop",
    "objectformat",
    "partialclone",
    "preciousobjects",
    "relativeworktrees",
    "worktreeconfig",
];

impl Setting {
    pub fn new(key: &str, value: &str) -> Self {
        Self {
            key: key.to_owned(),
            value: value.to_owned(),
        }
    }

    /// Its section, its subsection if it has one, and its last part.
    pub fn parts(&self) -> (&str, Option<&str>, &str) {
        let (section, rest) = self.key.split_once('.').unwrap_or((&self.key, ""));
        match rest.rsplit_once('.') {
            Some((subsection, name)) => (section, Some(subsection), name),
            None => (section, None, rest),
        }
    }

    fn pattern(&self) -> String {
        match self.parts() {
            (section, Some(_), name) => format!("{section}.*.{name}"),
            _ => self.key.clone(),
        }
    }

    /// What a sandbox gets in its place.
    pub fn for_sandbox(&self) -> Option<Self> {
        let pattern = self.pattern();
        if SHOWN.contains(&pattern.as_str()) {
            return Some(self.clone());
        }
        if ADDRESSES.contains(&pattern.as_str()) {
            return Some(Self::new(&self.key, &without_credentials(&self.value)?));
        }
        let (key, command) = LFS.iter().find(|(key, _)| *key == self.key)?;
        Some(Self::new(key, command))
    }

    /// Whether it says that the repository is stored in a way that we cannot carry commits into.
    pub fn is_unknown_format(&self) -> bool {
        match self.key.strip_prefix("extensions.") {
            Some("refstorage") => self.value != "files",
            Some(name) => !KNOWN_EXTENSIONS.contains(&name),
            None => self.key == "core.repositoryformatversion" && !matches!(self.value.as_str(), "0" | "1"),
        }
    }
}

/// `None` for the address of a remote helper, which may be a whole command line.
fn without_credentials(address: &str) -> Option<String> {
    let first_part = address.split('/').next().unwrap_or_default();
    if first_part.contains("::") {
        return None;
    }
    let Some((scheme, rest)) = address.split_once("://") else {
        return Some(address.to_owned());
    };
    let after_login = rest.rsplit('@').next().unwrap_or_default();
    let place = after_login.split(['?', '#']).next().unwrap_or_default();
    Some(format!("{scheme}://{place}"))
}

/// The text of a `config` file.
pub fn render(settings: &[Setting]) -> String {
    let escape = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    let mut lines = Vec::new();
    let mut last_heading = String::new();
    for setting in settings {
        let (section, subsection, name) = setting.parts();
        let heading = match subsection {
            Some(subsection) => format!("[{section} \"{}\"]\n", escape(subsection)),
            None => format!("[{section}]\n"),
        };
        if heading != last_heading {
            lines.push(heading.clone());
            last_heading = heading;
        }
        lines.push(format!("\t{name} = \"{}\"\n", escape(&setting.value)));
    }
    lines.concat()
}
