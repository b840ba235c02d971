//! Tells the desktop of a turn that no editor sees.

use std::net::SocketAddr;
use std::process::Stdio;

use omp_acp_policy::limits;
use omp_acp_policy::loopback::{DEFAULT_PORT, LoopbackHost};
use tokio::process::Command;

use super::Thread;

const TITLE_CHARACTERS: usize = 80;

pub struct Notifier {
    /// The operator's, for `sh`.
    pub command: Option<String>,
    pub address: SocketAddr,
}

pub enum Notice {
    Waits(String),
    Ended,
    /// It has ended without something that nobody was there to allow.
    Refused,
    Failed,
}

impl Notifier {
    fn attach_command(&self, thread: &str) -> String {
        let host = if self.address.ip() == LoopbackHost::V4.ip() {
            String::new()
        } else {
            format!(" --host {}", self.address.ip())
        };
        let port = if self.address.port() == DEFAULT_PORT {
            String::new()
        } else {
            format!(" --port {}", self.address.port())
        };
        format!(
            "omp-acp attach {}{host}{port}",
            shlex::try_quote(thread).unwrap_or_default()
        )
    }

    /// No value is ever part of the shell's text.
    fn command(&self, summary: &str, body: &str) -> Command {
        let Some(line) = &self.command else {
            return crate::platform::notification(summary, body).into();
        };
        let is_program = !line.is_empty() && !line.contains(char::is_whitespace);
        let mut command = Command::new("/bin/sh");
        command.args([
            "-c",
            &format!("{line}{}", if is_program { " \"$@\"" } else { "" }),
            "omp-acp",
            summary,
            body,
        ]);
        command
    }
}

impl Thread {
    /// Does not wait for the desktop.
    pub(super) async fn notify(&self, notice: Notice) {
        let (Some(notifier), Ok(view)) = (&self.threads.notifier, self.view().await) else {
            return;
        };
        let host = &self.threads.pool.host;
        let line = |text: &str| {
            host.vault
                .scrub(text)
                .replace(char::is_control, " ")
                .chars()
                .take(TITLE_CHARACTERS)
                .collect::<String>()
        };
        let (event, summary) = match notice {
            Notice::Waits(what) => ("waiting", format!("omp-acp waits: {}", line(&what))),
            Notice::Ended => ("ended", "omp-acp has finished".to_owned()),
            Notice::Refused => (
                "refused",
                "omp-acp left work undone: nobody was there to allow it".to_owned(),
            ),
            Notice::Failed => ("failed", "omp-acp could not finish".to_owned()),
        };
        let (title, attach) = (line(&view.title.unwrap_or_default()), notifier.attach_command(&self.id));
        let mut command = notifier.command(&summary, &format!("{title}\n{attach}"));
        command.envs([
            ("OMP_ACP_EVENT", event),
            ("OMP_ACP_THREAD", &self.id),
            ("OMP_ACP_TITLE", &title),
            ("OMP_ACP_ATTACH", &attach),
        ]);
        command
            .env("OMP_ACP_CWD", view.cwd)
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .kill_on_drop(true);
        tokio::spawn(async move {
            match tokio::time::timeout(limits::NOTIFY_COMMAND, command.status()).await {
                Ok(Ok(status)) if status.success() => {}
                result => tracing::warn!(
                    ?result,
                    attach,
                    "cannot show a notification; --notify names another command"
                ),
            }
        });
    }
}
