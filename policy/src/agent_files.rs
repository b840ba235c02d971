//! The one table of the files that agents read from a project as they start.
//!
//! Three things follow from it: what the question of trust names, which changes make a waiting runtime stale, and
//! which names no rule for writes covers.

use Holds::{Code, Context, Instructions, Nothing, Variables};
use Kind::{File, InFolder, OwnFolder, SharedFolder};

/// An agent, as far as we know where it looks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    Omp,
    Pi,
    /// Any other agent. It is taken to read the whole table.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A path from the project's folder. A `*` in it stands for any text.
    File,
    /// One agent's folder. All that is in it is code, except what an [`Kind::InFolder`] entry says is not.
    OwnFolder,
    /// A folder from which agents load only what the [`Kind::InFolder`] entries name.
    SharedFolder,
    /// A file or a folder directly inside either kind of folder.
    InFolder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holds {
    /// Text for the model.
    Instructions,
    /// Instructions that can bring in other files with `@path`.
    Context,
    /// Code, or settings, which can name a program.
    Code,
    /// Variables for the agent's process. They count as code, and may be keys.
    Variables,
    /// Nothing that an agent reads.
    Nothing,
}

#[derive(Debug)]
pub struct Entry {
    pub name: &'static str,
    pub kind: Kind,
    pub holds: Holds,
    /// Whose it is, besides [`Reader::Unknown`].
    readers: &'static [Reader],
}

const OMP: &[Reader] = &[Reader::Omp];
const PI: &[Reader] = &[Reader::Pi];
const BOTH: &[Reader] = &[Reader::Omp, Reader::Pi];
const OTHERS: &[Reader] = &[];

pub const TABLE: &[Entry] = &[
    entry(".omp", OwnFolder, Code, OMP),
    entry(".pi", OwnFolder, Code, BOTH),
    entry(".gsd", OwnFolder, Code, PI),
    entry(".zot", OwnFolder, Code, OTHERS),
    entry(".otto", OwnFolder, Code, OTHERS),
    entry(".agent", SharedFolder, Code, OMP),
    entry(".agents", SharedFolder, Code, OMP),
    entry(".claude", SharedFolder, Code, OMP),
    entry(".codex", SharedFolder, Code, OMP),
    entry(".cursor", SharedFolder, Code, OMP),
    entry(".gemini", SharedFolder, Code, OMP),
    entry(".opencode", SharedFolder, Code, OMP),
    entry(".windsurf", SharedFolder, Code, OMP),
    entry(".github", SharedFolder, Instructions, OMP),
    entry(".vscode", SharedFolder, Instructions, OMP),
    entry("AGENTS.md", InFolder, Context, BOTH),
    entry("RULES.md", InFolder, Instructions, BOTH),
    entry("instructions", InFolder, Instructions, BOTH),
    entry("rules", InFolder, Instructions, BOTH),
    entry("skills", InFolder, Instructions, BOTH),
    entry(".gitignore", InFolder, Nothing, OTHERS),
    entry(".DS_Store", InFolder, Nothing, OTHERS),
    entry("agents", InFolder, Code, BOTH),
    entry("commands", InFolder, Code, BOTH),
    entry("extensions", InFolder, Code, BOTH),
    entry("hooks", InFolder, Code, BOTH),
    entry("plugins", InFolder, Code, BOTH),
    entry("prompts", InFolder, Code, BOTH),
    entry("tools", InFolder, Code, BOTH),
    entry("workflows", InFolder, Code, BOTH),
    entry("config.toml", InFolder, Code, BOTH),
    entry("settings.json", InFolder, Code, BOTH),
    entry("mcp.json", InFolder, Code, BOTH),
    entry(".mcp.json", InFolder, Code, BOTH),
    entry("mcp_config.json", InFolder, Code, BOTH),
    entry("lsp.json", InFolder, Code, BOTH),
    entry("AGENTS.md", File, Context, BOTH),
    entry("CLAUDE.md", File, Context, BOTH),
    entry("GEMINI.md", File, Context, OMP),
    entry("AGENTS.override.md", File, Instructions, PI),
    entry(".clinerules", File, Instructions, OMP),
    entry(".cursorrules", File, Instructions, OMP),
    entry(".windsurfrules", File, Instructions, OMP),
    entry(".env", File, Variables, OMP),
    entry(".env.local", File, Variables, OMP),
    entry(".env.development", File, Variables, OMP),
    entry(".env.production", File, Variables, OMP),
    entry(".env.test", File, Variables, OMP),
    entry(".env.*.local", File, Variables, OMP),
    entry("bunfig.toml", File, Code, OMP),
    entry(".mcp.json", File, Code, BOTH),
    entry("mcp.json", File, Code, OMP),
    entry("mcp_config.json", File, Code, OTHERS),
    entry(".vscode/mcp.json", File, Code, OMP),
    entry("opencode.json", File, Code, OMP),
    entry("opencode.jsonc", File, Code, OMP),
    entry("ssh.json", File, Code, OMP),
    entry(".ssh.json", File, Code, OMP),
    entry("lsp.json", File, Code, OMP),
    entry("lsp.yaml", File, Code, OMP),
    entry("lsp.yml", File, Code, OMP),
    entry(".lsp.json", File, Code, OMP),
    entry(".lsp.yaml", File, Code, OMP),
    entry(".lsp.yml", File, Code, OMP),
    entry("dap.json", File, Code, OMP),
    entry("dap.yaml", File, Code, OMP),
    entry("dap.yml", File, Code, OMP),
    entry(".dap.json", File, Code, OMP),
    entry(".dap.yaml", File, Code, OMP),
    entry(".dap.yml", File, Code, OMP),
    entry("WATCHDOG.yaml", File, Code, OMP),
    entry("WATCHDOG.yml", File, Code, OMP),
];

/// A later release of an agent may read its settings in any of these.
const SETTINGS_FORMATS: &[&str] = &["json", "jsonc", "yaml", "yml"];

const fn entry(name: &'static str, kind: Kind, holds: Holds, readers: &'static [Reader]) -> Entry {
    Entry {
        name,
        kind,
        holds,
        readers,
    }
}

impl Entry {
    pub fn is_code(&self) -> bool {
        matches!(self.holds, Code | Variables)
    }

    pub fn is_read_by(&self, reader: Reader) -> bool {
        reader == Reader::Unknown || self.readers.contains(&reader)
    }

    pub fn is_pattern(&self) -> bool {
        self.name.contains('*')
    }

    pub fn matches(&self, name: &str) -> bool {
        let Some((start, end)) = self.name.split_once('*') else {
            return name == self.name;
        };
        name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end))
    }
}

pub fn entries(kind: Kind) -> impl Iterator<Item = &'static Entry> {
    TABLE.iter().filter(move |entry| entry.kind == kind)
}

/// The entries of one kind that would run in this agent or configure it.
pub fn code(kind: Kind, reader: Reader) -> impl Iterator<Item = &'static Entry> {
    entries(kind).filter(move |entry| entry.is_code() && entry.is_read_by(reader))
}

/// The names of all folders in which agents look.
pub fn folders() -> impl Iterator<Item = &'static str> {
    entries(OwnFolder).chain(entries(SharedFolder)).map(|entry| entry.name)
}

/// Whether something with this name, directly inside an agent's own folder, counts as code.
pub fn is_code_in_own_folder(name: &str) -> bool {
    let listed = entries(InFolder).find(|entry| entry.matches(name));
    listed.is_none_or(Entry::is_code)
}

/// Whether a file with this name can bring in others with `@path`.
pub fn is_context(name: &str) -> bool {
    entries(File).any(|entry| entry.holds == Context && entry.matches(name))
}

/// Whether this is the name of a file of code or settings, in either case of letters and any format of settings.
pub fn is_code_file(name: &str) -> bool {
    let name = name.to_lowercase();
    let stem = settings_stem(&name);
    code(File, Reader::Unknown).any(|entry| {
        let is_other_format =
            stem.is_some_and(|stem| settings_stem(entry.name).is_some_and(|listed| listed.eq_ignore_ascii_case(stem)));
        let fits_pattern = name.as_bytes().first() == entry.name.as_bytes().first() && entry.matches(&name);
        name.eq_ignore_ascii_case(entry.name) || is_other_format || fits_pattern
    })
}

/// `lsp` for `lsp.json`. `None` for a name in no format of settings.
fn settings_stem(name: &str) -> Option<&str> {
    let (stem, format) = name.rsplit_once('.')?;
    if !SETTINGS_FORMATS.contains(&format) {
        return None;
    }
    Some(stem)
}
