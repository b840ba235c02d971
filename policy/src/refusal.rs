//! Why something was refused. The tokens are part of the wire contract.

macro_rules! refusals {
    ($($name:ident $token:literal $reason:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
        pub enum Refusal {
            $(#[error($reason)] $name,)*
        }

        impl Refusal {
            pub const ALL: &[Refusal] = &[$(Self::$name,)*];

            /// The stable name in `data.refusal` and in the disclosure.
            pub fn token(self) -> &'static str {
                match self {
                    $(Self::$name => $token,)*
                }
            }
        }
    };
}

impl Refusal {
    /// For the model, as the result of a tool call.
    pub fn explained(self) -> String {
        format!("Refused: {self}.")
    }
}

refusals! {
    UnknownMethod "unknown_method" "this is not a method of ACP v1",
    EditorMethod "editor_method" "the editor serves this method, not the agent",
    NotSupported "not_supported" "omp-acp does not serve this method",
    Credentials "credentials" "providers and logins are managed in OMP itself: run `omp-acp --terminal-login`",
    OwnerOnly "owner_only" "this needs the owner's proof: connect through omp-acp-shim",
    AboveCeiling "above_ceiling" "this is more than the operator allows: give a higher `--authority` to `omp-acp service install`, or to the daemon",
    NotInitialized "not_initialized" "send `initialize` first",
    InvalidParams "invalid_params" "the parameters are not valid",
    UnknownThread "unknown_thread" "there is no such thread for this connection",
    UnknownOption "unknown_option" "this is not one of the offered values",
    RelativeDirectory "relative_cwd" "a thread's directory must be an absolute path",
    MissingDirectory "missing_cwd" "a thread's directory must exist and be a directory",
    ClosedDirectory "closed_cwd" "omp-acp may not read this folder. macOS closes Documents, Desktop, Downloads and other volumes to a service: add omp-acp to Full Disk Access in System Settings > Privacy & Security, then run `omp-acp service restart`. Elsewhere, check the folder's permissions",
    OtherDirectory "other_cwd" "the thread belongs to another directory",
    BroadDirectory "broad_cwd" "`/`, the home directory, its parents and its hidden folders are too broad for `sandbox`, and for `read-only` and `plan` unless `--root` names them",
    OutsideRoots "outside_roots" "the directory is outside every `--root`",
    RuntimeArguments "runtime_args" "OMP_ACP_RUNTIME_ARGS_JSON cannot be used in the modes `read-only` and `plan`, where it would drop the guard",
    NoJail "no_sandbox" "this agent has no gate and this kernel has no jail, so nothing would keep a thread read-only",
    MoveInSandbox "move_in_sandbox" "a thread in a sandbox keeps its directories: switch to Ask first",
    ChangesWait "changes_wait" "this thread has changes that wait in its sandbox: open it, and `/apply` or `/discard` them first",
    MalformedLine "malformed_line" "the line is not JSON-RPC in UTF-8",
    LineTooLong "line_too_long" "the line is longer than the limit",
    TooManyValues "too_many_values" "the JSON has more values than the limit",
    TooDeep "too_deep" "the JSON is nested deeper than the limit",
    TooManyConnections "too_many_connections" "the daemon is at its limit of connections: close an editor",
    TooManyThreads "too_many_threads" "this connection is at its limit of open threads: close one",
    TooManyRuntimes "too_many_runtimes" "every runtime is busy: wait for a turn to end, or cancel one",
    TooManyRequests "too_many_requests" "this connection is at its limit of unanswered requests",
    TurnRunning "turn_running" "a turn is running: choose this when it has ended",
    TurnTooLong "turn_too_long" "the running turn is too long to join: load the thread when it has ended",
    Restarting "restarting" "the daemon is restarting, and has not begun this request: send it again",
    BadProof "bad_proof" "the proof does not match the daemon's secret file",
    Write "write" "this thread is read-only, so it changes no files",
    Execute "execute" "this thread is read-only, so it runs no commands",
    WriteInPlan "write" "this thread is planning, so it changes no files until its plan is approved",
    ExecuteInPlan "execute" "this thread is planning, so it runs no commands until its plan is approved",
    Tool "tool" "this thread's mode does not have this tool",
    Argument "argument" "this call has an argument that the gate of this thread's mode does not know",
    OutsidePath "outside_path" "in this mode a thread reads only inside its own directories",
    ClosedInPlan "outside_path" "a thread that is planning cannot be allowed this path by a question. Name a narrower one, or have the user add its folder with `/add-dir`",
    ProtectedPath "protected_path" "this path holds credentials, which a thread in this mode never reads or searches",
    Url "url" "this thread's mode does not open this URL",
    SlashCommand "slash_command" "this command is not one of those that this thread's mode may run",
    McpServers "mcp_servers" "this thread is read-only, so the editor's MCP servers are not started",
    McpServersInPlan "mcp_servers" "this thread is planning, so the editor's MCP servers are not started",
    Untrusted "untrusted" "this would run what the project's own settings name, so it needs the user to trust the project, with `/trust`",
    Rejected "rejected" "the user did not allow this",
    Unattended "unattended" "nobody was there to allow this",
    DeniedBySettings "denied_by_settings" "OMP's settings deny this, in `tools.approval` or `bash.patterns`",
    RejectedByRule "rejected_by_rule" "an earlier \"Always reject\" covers this, which the user can drop with `/permissions`",
}
