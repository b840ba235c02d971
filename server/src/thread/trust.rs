//! Which runtime a turn gets in a project that may hold code, and the question that settles it.

use std::path::Path;
use std::sync::Arc;

use omp_acp_agents::contract::{Answer, Driver, Question};
use omp_acp_agents::startup::{Place, ProjectFiles, Spec};
use omp_acp_base::disk::blocking;
use omp_acp_base::store;
use omp_acp_policy::authority::Authority;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::profile::{AgentKind, Profile, ProjectTrust};
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::trust::{ThreadAnswer, Trust};

use super::{Attachment, Change, Client, Fault, Thread, ThreadView, Threads, copy, placement, questions};
use crate::pool::{Ending, Lease, RuntimeId, Tenant};

pub struct Leased {
    pub lease: Lease,
    pub is_trusted: bool,
}

fn agent_kind(threads: &Threads) -> AgentKind {
    match threads.pool.agent.project_files() {
        Some(_) => AgentKind::CanLeaveOutProject,
        None => AgentKind::AlwaysLoadsProject,
    }
}

/// The names of what the agent would load of the project.
pub(super) async fn project_code(threads: &Threads, spec: &Spec) -> Vec<String> {
    let files = threads.pool.agent.project_files().unwrap_or(&ProjectFiles::ANY);
    let cwd = spec.place.cwd.clone();
    let home = spec.environment.home();
    blocking(move |disk| files.found(&cwd, &disk.resolve(&home), disk)).await
}

/// Those that the project would start, as a question names them.
pub(super) async fn language_servers(driver: &dyn Driver) -> Vec<String> {
    let servers = driver.language_servers().await;
    servers
        .iter()
        .map(|name| format!("the language server {name}"))
        .collect()
}

/// For work that cannot wait for a question. An agent that would load the project's code stays out of the project.
pub async fn before_any_answer(threads: &Threads, id: &str, spec: Spec, mode: Authority) -> Result<Spec, Fault> {
    if spec.profile.only_reads() {
        return Ok(spec);
    }
    let agent = agent_kind(threads);
    if Profile::depends_on_trust(mode) && threads.trust(id, &spec.place.cwd).await == Trust::Folder {
        let profile = Profile::of(mode, ProjectTrust::Trusted, agent);
        return Ok(Spec { profile, ..spec });
    }
    if agent == AgentKind::CanLeaveOutProject || project_code(threads, &spec).await.is_empty() {
        return Ok(spec);
    }
    let place = threads
        .with_store(move |store, disk| {
            let empty = store.folder("empty", disk)?;
            std::io::Result::Ok(Place::new(empty, Vec::new(), disk))
        })
        .await?;
    Ok(Spec { place, ..spec })
}

/// The runtime that wants to report. `None` if it has gone, or if the mode was lowered or trust taken back meanwhile.
pub fn claim_for_report(thread: &Thread, runtime: RuntimeId, view: &ThreadView, trust: &Trust) -> Option<Leased> {
    let pool = &thread.threads.pool;
    let is_trusted = trust.is_trusted();
    let project = if is_trusted {
        ProjectTrust::Trusted
    } else {
        ProjectTrust::WithoutCode
    };
    let profile = Profile::of(view.settings.mode.in_force(), project, agent_kind(&thread.threads));
    pool.end(&Ending::ReportAbove(runtime, profile));
    let lease = pool.claim(runtime, &thread.id)?;
    Some(Leased { lease, is_trusted })
}

/// The runtime for a prompt. `trust` is as the turn has found it, and the user is asked if that leaves code open.
pub async fn lease(
    thread: &Thread,
    attachment: &Attachment,
    view: &ThreadView,
    mut trust: Trust,
) -> Result<Leased, Fault> {
    let turn = TurnInProject {
        thread,
        attachment,
        view,
        agent: agent_kind(&thread.threads),
    };
    let mode = view.settings.mode.in_force();
    copy::renew_if_stale(thread, &view.cwd).await;
    let mut code = Vec::new();
    let mut untrusted_lease = None;
    if Profile::depends_on_trust(mode) && !trust.is_trusted() {
        let spec = turn.spec(mode, ProjectTrust::WithoutCode).await?;
        code = project_code(&thread.threads, &spec).await;
        // Only a runtime knows which language servers the project would start.
        if code.is_empty() && turn.agent == AgentKind::CanLeaveOutProject && trust != Trust::Never {
            let lease = turn.lease(spec).await?;
            code.extend(language_servers(&*lease.runtime.driver().await?).await);
            untrusted_lease = Some(lease);
        }
        if trust.asks_about(&code) {
            trust = ask(thread, &attachment.client, &view.cwd, code.clone()).await?;
        }
    }

    let project = if trust.is_trusted() {
        // The pool can then end that runtime, or count it out.
        untrusted_lease = None;
        ProjectTrust::Trusted
    } else if code.is_empty() {
        ProjectTrust::WithoutCode
    } else {
        ProjectTrust::WithUntrustedCode
    };
    let lease = match untrusted_lease {
        Some(lease) => lease,
        None => turn.lease_in(project).await?,
    };
    turn.want_spares(&lease, &trust).await;
    Ok(Leased {
        lease,
        is_trusted: trust.is_trusted(),
    })
}

struct TurnInProject<'a> {
    thread: &'a Thread,
    attachment: &'a Attachment,
    view: &'a ThreadView,
    agent: AgentKind,
}

impl TurnInProject<'_> {
    async fn spec(&self, mode: Authority, project: ProjectTrust) -> Result<Spec, Fault> {
        let threads = &self.thread.threads;
        let added = self.view.settings.directories(&self.attachment.more_directories);
        let spec = placement::spec(threads, &self.attachment.client, &self.view.cwd, &added, mode).await?;
        let profile = Profile::of(mode, project, self.agent);
        threads.with_own_copy(&self.thread.id, Spec { profile, ..spec }).await
    }

    async fn lease_in(&self, project: ProjectTrust) -> Result<Lease, Fault> {
        let mut mode = self.view.settings.mode.in_force();
        if Profile::of(mode, project, self.agent).only_reads() && !self.view.settings.mode.only_reads() {
            self.thread
                .warn("This agent cannot leave out the project's code, so the turn is read-only.");
            mode = Authority::ReadOnly;
        }
        self.lease(self.spec(mode, project).await?).await
    }

    async fn lease(&self, spec: Spec) -> Result<Lease, Fault> {
        let tenant = Tenant {
            client: self.attachment.client.id,
            thread: self.thread.id.clone(),
            mcp_servers: self.attachment.mcp_servers_for(spec.profile),
        };
        let lease = self.thread.threads.pool.lease(tenant, spec).await?;
        copy::adopt(self.thread, &lease).await?;
        Ok(lease)
    }

    /// One like the turn's own, and at read-only one for the mode that the user may switch to.
    /// A spare starts when nobody can be asked, so it loads a project only on a lasting answer.
    async fn want_spares(&self, lease: &Lease, trust: &Trust) {
        let pool = &self.thread.threads.pool;
        let own = &lease.runtime.startup.spec;
        let is_lasting = *trust == Trust::Folder;
        let can_leave_out = self.agent == AgentKind::CanLeaveOutProject;
        let may_rise = own.profile.only_reads() && self.attachment.client.caller.may_have(Authority::Ask);
        if may_rise && (can_leave_out || is_lasting) {
            let project = if is_lasting {
                ProjectTrust::Trusted
            } else {
                ProjectTrust::WithoutCode
            };
            if let Ok(raised) = self.spec(Authority::Ask, project).await {
                pool.want_spare(Arc::new(raised));
            }
        }
        if own.profile.only_reads() || is_lasting || (can_leave_out && !trust.is_trusted()) {
            pool.want_spare(Arc::new(Spec {
                copy: None,
                ..Spec::clone(own)
            }));
        }
    }
}

/// Asks whether to trust the project, stores the answer, and returns the trust that follows from it.
pub(super) async fn ask(thread: &Thread, client: &Client, cwd: &Path, about: Vec<String>) -> Result<Trust, Fault> {
    let question = Question::Trust {
        folder: cwd.to_owned(),
        would_load: about.clone(),
    };
    let (trusted, is_lasting) = match questions::ask(thread, &question).await {
        Ok(Answer::Allow { always }) => (true, always),
        Ok(Answer::Reject { always }) => (false, always),
        Ok(Answer::Text(_) | Answer::GoOn(_)) | Err(Refusal::Rejected) => (false, false),
        Err(_) => return Ok(Trust::Undecided(about)),
    };
    let is_stored = is_lasting && store_for_good(thread, client, cwd, trusted).await;
    if !is_stored {
        let answer = ThreadAnswer {
            folder: cwd.to_owned(),
            trusted,
            about,
            overrules: thread.threads.trust(&thread.id, cwd).await == Trust::Never,
        };
        thread.change(Change::Trust(answer)).await?;
    }
    Ok(thread.threads.trust(&thread.id, cwd).await)
}

/// Returns whether it could be stored.
async fn store_for_good(thread: &Thread, client: &Client, cwd: &Path, trusted: bool) -> bool {
    let folder = cwd.to_owned();
    let home = client.environment.home();
    let stored = thread
        .threads
        .with_store(move |store, disk| store::trust::set(store, &folder, Some(trusted), &home, disk))
        .await;
    if let Err(error) = &stored {
        thread.warn(format!("The answer holds for this thread only. {error}"));
    }
    stored.is_ok()
}
