//! Running a command that prints a credential.

use std::process::Stdio;

use omp_acp_policy::environment::Environment;
use omp_acp_policy::{limits, secrets};

use super::Vault;

/// Runs a credential command for a jailed runtime, and returns what it printed and its exit code.
/// It runs in the home directory: `./get-key` must not mean a file of the project.
pub async fn run(words: &[String], environment: &Environment, vault: &Vault) -> (String, i32) {
    let mut command = tokio::process::Command::new(words.first().map_or("", String::as_str));
    command
        .args(words.iter().skip(1))
        .env_clear()
        .envs(environment.iter())
        .current_dir(environment.home());
    let run = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let Ok(Ok(output)) = tokio::time::timeout(limits::CREDENTIAL_COMMAND, run).await else {
        return (String::new(), 1);
    };
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    // The output is either the credential itself, or JSON with credentials in its fields.
    let json = serde_json::from_str(&printed).unwrap_or_default();
    let mut values = secrets::configured(&json);
    values.push(&printed);
    vault.learn(values.into_iter().flat_map(secrets::spellings).collect());
    (printed, output.status.code().unwrap_or(1))
}
