//! `/trust`: what is not loaded here, and the question of trust again.

use omp_acp_agents::contract::Event;
use omp_acp_base::util::code_span;
use omp_acp_policy::authority::Authority;
use omp_acp_policy::profile::Profile;
use omp_acp_policy::trust::Trust;

use super::CommandContext;
use crate::thread::{Fault, placement, trust};

/// Returns what to tell the user.
pub async fn run(context: &CommandContext<'_>) -> Result<String, Fault> {
    let CommandContext { thread, view, .. } = context;
    let client = &context.attachment.client;
    client
        .caller
        .choose_mode(Authority::Ask.id())
        .map_err(Fault::about("/trust"))?;
    let before = thread.threads.trust(&thread.id, &view.cwd).await;
    if before == Trust::Folder {
        return Ok(format!(
            "This project is trusted. `omp-acp trust --remove` takes that back.{}",
            in_mode(context)
        ));
    }
    let mut code = code(context).await?;
    if !before.is_trusted() {
        thread.show(Event::Text(not_loaded(&code, context)));
    }
    if code.is_empty() {
        code.push("whatever agent code, settings or language servers the project has later".to_owned());
    }
    trust::ask(thread, client, &view.cwd, code).await?;
    let after = thread.threads.trust(&thread.id, &view.cwd).await;
    let outcome = match after {
        Trust::Folder => "This project is trusted from the next turn on.",
        Trust::Thread => "This project is trusted in this thread, from the next turn on.",
        Trust::Never => "This project is not trusted. `omp-acp trust --list` shows the answer that covers it.",
        Trust::Undecided(_) => "This project is not trusted.",
    };
    Ok(format!("{outcome}{}", in_mode(context)))
}

/// The names of all that trust would load. Only a runtime knows the language servers.
async fn code(context: &CommandContext<'_>) -> Result<Vec<String>, Fault> {
    let threads = &context.thread.threads;
    let spec = placement::spec(
        threads,
        &context.attachment.client,
        &context.view.cwd,
        &[],
        Authority::Ask,
    )
    .await?;
    let mut code = trust::project_code(threads, &spec).await;
    if let Some(runtime) = threads.pool.serving(&context.thread.id).first()
        && let Some(driver) = runtime.started()
    {
        let servers = context.cancel.run_until_cancelled(trust::language_servers(&**driver));
        code.extend(servers.await.unwrap_or_default());
    }
    Ok(code)
}

fn not_loaded(code: &[String], context: &CommandContext<'_>) -> String {
    let mut missing: Vec<String> = code.iter().map(|name| code_span(name)).collect();
    missing.extend(context.thread.threads.pool.agent.needs_trust().map(str::to_owned));
    if missing.is_empty() {
        return "This project holds nothing to load.\n\n".to_owned();
    }
    format!("Not loaded without trust: {}.\n\n", missing.join(", "))
}

fn in_mode(context: &CommandContext<'_>) -> String {
    let mode = context.view.settings.mode.in_force();
    if Profile::depends_on_trust(mode) {
        return String::new();
    }
    format!(" The mode `{mode}` loads none of a project's agent code, trusted or not.")
}
