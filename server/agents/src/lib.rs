//! The agents that we serve. Only an agent's own folder knows its wire, its tools and its files.

pub mod contract;
pub mod git;
mod native;
pub mod omp;
mod pi;
pub mod pi_rpc;
pub mod process;
pub mod resources;
pub mod startup;
mod trial;
mod zot;

use std::sync::Arc;

use crate::contract::{Agent, Host};

pub struct Known {
    pub name: &'static str,
    /// What it has been run against, for `doctor` to say.
    pub tested: &'static str,
    /// Variables that it takes from the daemon's own environment, which a service must therefore store.
    pub variables: &'static [&'static str],
    pub make: fn(Arc<Host>) -> Arc<dyn Agent>,
}

impl Known {
    pub fn named(name: &str) -> Option<&'static Self> {
        AGENTS.iter().find(|known| known.name == name)
    }
}

/// The values of `--runtime`.
pub static AGENTS: [Known; 5] = [
    Known {
        name: "omp",
        variables: &[],
        tested: omp::TRIAL.tested,
        make: |host| Arc::new(omp::Omp::new(host)),
    },
    Known {
        name: "pi",
        variables: &pi::VARIABLES,
        tested: pi::PI.trial.tested,
        make: |host| Arc::new(pi::Pi::new(host, &pi::PI)),
    },
    Known {
        name: "gsd",
        variables: &pi::VARIABLES,
        tested: pi::GSD.trial.tested,
        make: |host| Arc::new(pi::Pi::new(host, &pi::GSD)),
    },
    Known {
        name: "zot",
        variables: &zot::VARIABLES,
        tested: "a build of May 2026",
        make: |host| Arc::new(zot::Zot::new(host)),
    },
    Known {
        name: "acp",
        variables: &[],
        tested: "`omp acp`",
        make: |host| Arc::new(native::Native::new(host)),
    },
];
