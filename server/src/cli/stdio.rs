//! Bare `omp-acp`: the same agent for one editor, with no daemon and no socket.

use std::process::ExitCode;

use omp_acp_base::lines;
use omp_acp_policy::authority::{Authority, Peer};
use omp_acp_policy::limits;

use super::arguments::AgentArguments;
use super::{Exit, stdin_is_terminal};
use crate::acp::{self, Admitted};
use crate::daemon::{self, Serving};

pub async fn run(agent: AgentArguments) -> Exit {
    if stdin_is_terminal() {
        eprintln!("omp-acp is waiting for an editor on stdin. `omp-acp --help` lists the other commands.");
    }
    daemon::run_server(agent.configuration(Authority::Auto)?, Serving::Stdio, async |server| {
        let (gone, editor_gone) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || {
            if omp_acp_shim::editor::has_gone() {
                let _ = gone.send(());
            }
        });
        let admitted = Admitted {
            peer: Peer::Stdio,
            environment: server.environment.clone(),
            saved_states: Vec::new(),
        };
        let input = lines::read(tokio::io::stdin(), limits::LINE_BYTES);
        tokio::select! {
            () = acp::serve(Box::pin(input), tokio::io::stdout(), admitted, server) => {}
            Ok(()) = editor_gone => {}
        }
    })
    .await?;
    Ok(ExitCode::SUCCESS)
}
