//! `omp-acp apply`

use std::path::PathBuf;
use std::process::ExitCode;

use agent_client_protocol::v1::schema as wire;
use omp_acp_base::disk::Disk;
use omp_acp_policy::confinement::normalize;
use serde_json::Value;

use super::arguments::Address;
use super::ask::{self, Consent, Output};
use super::client::{self, Transport};
use super::{Exit, Failure};

#[derive(clap::Args)]
pub struct Arguments {
    /// The thread's id, or the start of it [default: this project's latest thread]
    id: Option<String>,
    /// Only these files and folders. To name a protected or an ignored file is to say yes to it
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    address: Address,
}

pub async fn run(Arguments { id, paths, address }: Arguments) -> Exit {
    let paths = absolute(&paths)?;
    let mut command = "/apply".to_owned();
    for path in &paths {
        command += " ";
        command += &shlex::try_quote(path.to_str().ok_or("a path is not UTF-8: name its folder")?)?;
    }
    let transport = Transport::dial(address.socket()).await?;
    client::with_daemon(transport, "apply", async |daemon, inbox| {
        let thread = match &id {
            Some(prefix) => daemon.find(prefix).await?,
            None => daemon.pick(|distance, _| distance).await?,
        };
        let mut inbox = inbox;
        let request = wire::ResumeSessionRequest::new(thread.id.clone(), thread.cwd);
        daemon.ask::<Value>("session/resume", request).await?;
        ask::expect_command("apply", &mut inbox).await?;
        let prompt = wire::PromptRequest::new(thread.id, vec![command.into()]);
        let mut output = Output::Text { is_mid_line: false };
        ask::turn(daemon, prompt, inbox, &mut output, &Consent::Protected(paths)).await?;
        output.end_line()?;
        Ok(ExitCode::SUCCESS)
    })
    .await
}

/// From the current directory, with no link among their folders.
pub fn absolute(paths: &[PathBuf]) -> Result<Vec<PathBuf>, Failure> {
    let here = std::env::current_dir()?;
    let real = |path: &PathBuf| Disk::here().resolve_folders(&normalize(&here.join(path)));
    Ok(paths.iter().map(real).collect())
}
