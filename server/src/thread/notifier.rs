//! Tells the desktop of a turn that no editor sees.

use std::net::SocketAddr;
use std::process::Stdio;

use omp_acp_base::secrets::Vault;
use omp_acp_policy::limits;
use omp_acp_policy::loopback::{DEFAULT_PORT, LoopbackHost};
use tokio::process::Command;

use super::ThreadView;

const TITLE_CHARACTERS: usize = 80;

pub struct Notifier {
    /// The operator's, for `sh`.
    pub command: Option<String>,
    pub address: SocketAddr,
}

pub enum Notice {
    Waits(String),
    /// This and the next have what waits to be applied, in words.
    Ended(Option<String>),
    /// It has ended without something that nobody was there to allow.
    Refused(Option<String>),
    Failed,
    /// It has spent as much as it may.
    Capped,
    /// Its last editor has let go of it.
    GoesOn,
}

impl Notice {
    /// The value of `OMP_ACP_EVENT`.
    fn event(&self) -> &'static str {
        match self {
            Self::Waits(_) => "waiting",
            Self::Ended(_) => "ended",
            Self::Refused(_) => "refused",
            Self::Failed => "failed",
            Self::Capped => "capped",
            Self::GoesOn => "detached",
        }
    }

    fn into_summary(self, vault: &Vault) -> String {
        let with_waiting = |start: &str, waiting: Option<String>| match waiting {
            Some(what) => format!("{start}. Waiting to be applied: {}", short_line(&what, vault)),
            None => start.to_owned(),
        };
        match self {
            Self::Waits(what) => format!("omp-acp waits: {}", short_line(&what, vault)),
            Self::Ended(waiting) => with_waiting("omp-acp has finished", waiting),
            Self::Refused(waiting) => with_waiting("omp-acp left work undone: nobody was there to allow it", waiting),
            Self::Failed => "omp-acp could not finish".to_owned(),
            Self::Capped => "omp-acp has stopped at its cost cap. Raise `--max-cost` to go on".to_owned(),
            Self::GoesOn => "omp-acp goes on working. `omp-acp cancel` ends that".to_owned(),
        }
    }
}

impl Notifier {
    /// Does not wait for the desktop.
    pub(super) fn notify(&self, thread: &str, view: &ThreadView, notice: Notice, vault: &Vault) {
        let event = notice.event();
        let title = short_line(view.title.as_deref().unwrap_or_default(), vault);
        let attach = self.attach_command(thread);
        let mut command = self.command(&notice.into_summary(vault), &format!("{title}\n{attach}"));
        command
            .env("OMP_ACP_EVENT", event)
            .env("OMP_ACP_THREAD", thread)
            .env("OMP_ACP_TITLE", &title)
            .env("OMP_ACP_ATTACH", &attach)
            .env("OMP_ACP_CWD", &view.cwd)
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .kill_on_drop(true);
        tokio::spawn(async move {
            let result = tokio::time::timeout(limits::NOTIFY_COMMAND, command.status()).await;
            if !matches!(result, Ok(Ok(status)) if status.success()) {
                tracing::warn!(
                    ?result,
                    attach,
                    "cannot show a notification; --notify names another command"
                );
            }
        });
    }

    fn attach_command(&self, thread: &str) -> String {
        let thread = shlex::try_quote(thread).unwrap_or_default();
        let mut words = vec![format!("omp-acp attach {thread}")];
        if self.address.ip() != LoopbackHost::V4.ip() {
            words.push(format!("--host {}", self.address.ip()));
        }
        if self.address.port() != DEFAULT_PORT {
            words.push(format!("--port {}", self.address.port()));
        }
        words.join(" ")
    }

    /// No value is ever part of the shell's text.
    fn command(&self, summary: &str, body: &str) -> Command {
        let Some(line) = &self.command else {
            return omp_acp_base::platform::notification(summary, body).into();
        };
        let is_one_word = !line.is_empty() && !line.contains(char::is_whitespace);
        let script = if is_one_word {
            format!("{line} \"$@\"")
        } else {
            line.clone()
        };
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &script, "omp-acp", summary, body]);
        command
    }
}

fn short_line(text: &str, vault: &Vault) -> String {
    let line = vault.scrub(text).replace(char::is_control, " ");
    line.chars().take(TITLE_CHARACTERS).collect()
}
