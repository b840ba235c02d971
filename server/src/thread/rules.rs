//! The "always" answers that count in a thread: reading them, and changing them.

use std::path::Path;

use omp_acp_base::disk::Disk;
use omp_acp_base::repository::in_main_checkout;
use omp_acp_base::store::{Store, project_rules};
use omp_acp_policy::approval::Always;
use omp_acp_policy::rule::Rule;
use omp_acp_policy::rules::{Offer, Project, Rules, Scope};

use super::{Change, Fault, Thread};

/// What is stored at one moment. Another thread or process may change it at any time, so it is read for each use.
#[derive(Default)]
pub struct StoredRules {
    of_thread: Rules,
    of_project: Rules,
    /// `None` in a folder that is too broad to be one, and where its rules cannot be read.
    pub project: Option<Project>,
    /// Why the project's rules cannot be read.
    pub damage: Option<String>,
}

pub enum RulesChange {
    Add(Always, Vec<Rule>),
    Drop(Always, Rule),
    Clear,
}

impl StoredRules {
    pub fn read(store: &Store, thread: &str, cwd: &Path, home: &Path, disk: Disk) -> Self {
        let mut stored = Self::default();
        if let Some(record) = store.record(thread, disk) {
            stored.of_thread = record.rules;
        }
        let Some(project) = Project::of(cwd, in_main_checkout(cwd, disk).as_deref(), home) else {
            return stored;
        };
        match project_rules::read(store, &project, disk) {
            Ok(rules) => {
                stored.of_project = rules;
                stored.project = Some(project);
            }
            Err(error) => stored.damage = Some(format!("The project's rules cannot be read: {error}.")),
        }
        stored
    }

    pub fn in_force(&self) -> Rules {
        self.of_thread.with(&self.of_project)
    }

    pub fn scopes(&self) -> Vec<(Scope, &Rules)> {
        let mut scopes = Vec::new();
        if let Some(project) = &self.project {
            scopes.push((Scope::Project(project.clone()), &self.of_project));
        }
        scopes.push((Scope::Thread, &self.of_thread));
        scopes
    }
}

/// Stores an "always" answer. The user is told if that fails.
pub async fn keep(thread: &Thread, always: Always, offer: Offer) {
    if let Err(error) = change(thread, offer.scope, RulesChange::Add(always, offer.rules)).await {
        thread.warn(format!("The answer holds for this call only: {error}"));
    }
}

pub async fn change(thread: &Thread, scope: Scope, change: RulesChange) -> Result<(), Fault> {
    let apply = move |rules: &mut Rules| match change {
        RulesChange::Add(always, added) => rules.add(always, &added),
        RulesChange::Drop(always, rule) => rules.remove(always, &rule),
        RulesChange::Clear => *rules = Rules::default(),
    };
    match scope {
        Scope::Thread => thread.change(Change::Rules(Box::new(apply))).await,
        Scope::Project(project) => {
            let stored = thread
                .threads
                .with_store(move |store, disk| project_rules::change(store, &project, apply, disk))
                .await;
            stored.map_err(Fault::Store)
        }
    }
}
