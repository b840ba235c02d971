//! How OMP is launched for each profile.

use omp_acp_policy::profile::Profile;

/// An empty list of MCP servers would allow them all, so read-only allows only one that nobody has.
const READ_ONLY_FLAGS: &[&str] = &[
    "--untrusted-project",
    "--only-mcp",
    "omp-acp-none",
    "--no-extensions",
    "--trusted-extension",
];

pub struct LaunchOptions {
    /// Files of settings in `guard/`.
    pub overlays: &'static [&'static str],
    /// The last one takes the guard's file.
    pub flags: &'static [&'static str],
    pub tools: Offered,
    pub start: Start,
}

pub enum Offered {
    /// The tools that only read, and these.
    ReadingAnd(&'static [&'static str]),
    All,
}

/// Where OMP starts. In the project, Bun loads its `bunfig.toml` and `.env` before any flag counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// As `EmptyDirectory`, and in the kernel's jail if the machine has one.
    Jail,
    /// It moves into the project once it runs.
    EmptyDirectory,
    Project,
}

impl LaunchOptions {
    /// It never enters a project, and loads one's MCP servers only if that is trusted.
    pub const GATEWAY: Self = Self {
        overlays: &["always.yml"],
        flags: &["--extension"],
        tools: Offered::All,
        start: Start::EmptyDirectory,
    };

    pub fn of(profile: Profile) -> Self {
        match profile {
            Profile::ReadOnly => Self {
                overlays: &["always.yml", "closed.yml", "read-only.yml", "no-fetch.yml"],
                flags: READ_ONLY_FLAGS,
                tools: Offered::ReadingAnd(&[]),
                start: Start::Jail,
            },
            Profile::Plan => Self {
                overlays: &["always.yml", "closed.yml", "read-only.yml", "plan.yml"],
                flags: READ_ONLY_FLAGS,
                tools: Offered::ReadingAnd(&["write", "task", "wait"]),
                start: Start::Jail,
            },
            Profile::Untrusted | Profile::Sandboxed { is_trusted: false } => Self {
                overlays: &["always.yml", "closed.yml"],
                flags: &["--untrusted-project", "--extension"],
                tools: Offered::All,
                start: Start::EmptyDirectory,
            },
            Profile::Sandboxed { is_trusted: true } => Self {
                overlays: &["always.yml", "sandbox.yml"],
                ..Self::of(Profile::Trusted)
            },
            Profile::Trusted => Self {
                overlays: &["always.yml"],
                flags: &["--extension"],
                tools: Offered::All,
                start: Start::Project,
            },
        }
    }
}
