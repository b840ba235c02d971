//! The bound on every input and queue. `docs/reference.md` lists them for users.

use std::time::Duration;

const MIB: usize = 1024 * 1024;

/// One line from an editor: room for eight 6 MB screenshots in base64.
pub const LINE_BYTES: usize = 64 * MIB;
/// The first line and the owner's proof, which carries an environment.
pub const GREETING_BYTES: usize = 4 * MIB;
/// One frame from a runtime, which is also the most that OMP sends.
pub const FRAME_BYTES: usize = 64 * MIB;
/// A file of settings or instructions that the daemon itself reads.
pub const TEXT_FILE_BYTES: u64 = 16 * MIB as u64;
/// The `@words` of one file of instructions, and of all that it imports, that are looked up.
pub const IMPORTS: usize = 10_000;
pub const JSON_DEPTH: usize = 100;
/// In one line from an editor.
pub const JSON_VALUES: usize = 100_000;
pub const CONNECTIONS: usize = 256;
pub const THREADS_PER_CONNECTION: usize = 256;
pub const RUNTIMES: usize = 32;
/// So that one editor cannot take every runtime from the others.
pub const RUNTIMES_PER_CONNECTION: usize = 12;
pub const PENDING_REQUESTS: usize = 64;
/// Output that an editor has not read yet.
pub const UNSENT_BYTES: usize = 64 * MIB;
/// What is kept of a running turn for an editor that joins it late.
pub const TURN_LOG_BYTES: usize = 16 * MIB;
/// Frames of a runtime that its thread has not dealt with yet.
pub const FRAMES_AHEAD: u64 = 256;
/// Far more of a title than is shown, so that this cut never halves a secret before it is redacted.
pub const TITLE_BYTES: usize = 2048;
/// Threads with no turn that can still be loaded.
pub const UNUSED_THREADS: usize = 1000;
/// Files that are kept in the folder `proofs/`: trials' findings, and notes of unpacked addons.
pub const PROOFS: usize = 64;
/// History folders that are remembered because only the agent knew of them.
pub const HISTORY_FOLDERS: usize = 256;
/// The "always" answers of a thread and its project together.
pub const RULES: usize = 256;
/// A file that a checkpoint has a copy of.
pub const CHECKPOINT_FILE_BYTES: u64 = 64 * MIB as u64;
/// The checkpoints of one thread, and of all together. The last turn of the thread in use stays, whatever its size.
pub const THREAD_CHECKPOINT_BYTES: u64 = 1024 * MIB as u64;
pub const ALL_CHECKPOINT_BYTES: u64 = 4096 * MIB as u64;
/// A text that an undo compares line by line, and the pairs of files that it compares to find a move.
pub const COMPARED_TEXT_BYTES: u64 = MIB as u64;
pub const COMPARED_PAIRS: usize = 1000;
/// How far an undo follows a chain of moves that cannot be put back. Beyond that it keeps every file.
pub const CHAINED_MOVES: usize = 16;
/// The changes of one turn that wait in memory while they cannot be stored.
pub const UNSTORED_BYTES: usize = 32 * MIB;
/// The files and folders of a root in which the changes of commands are seen. An ignored folder counts as one.
pub const WATCHED_ENTRIES: usize = 300_000;
/// The copies of one root's files, and their scratch file with the copies that have been replaced.
pub const WATCHED_BYTES: u64 = 1024 * MIB as u64;
pub const SCRATCH_BYTES: u64 = 3 * WATCHED_BYTES;
/// A file that may be in memory whole: one that is borrowed from git, or one of git's rules.
pub const SMALL_FILE_BYTES: u64 = MIB as u64;
/// The files of a smaller repository are copied, which is quick and which no `git gc` can undo.
pub const ENTRIES_TO_BORROW: usize = 2000;
/// The commits that are named for one call, and likewise its sentences about what is left out.
pub const NOTES_PER_CALL: usize = 20;
/// A root's copies are dropped when no call has used them for this long.
pub const IDLE_TREE: Duration = Duration::from_mins(10);
/// One answer of the `git` tool, and what its process may use.
pub const GIT_OUTPUT_BYTES: usize = 100 * 1024;
pub const GIT_MEMORY_BYTES: u64 = 2048 * MIB as u64;
pub const GIT_TIME: Duration = Duration::from_secs(30);
/// A command line that a rule can cover, and the folders that its `cd`s may lead to.
pub const COMMAND_BYTES: usize = 16 * 1024;
pub const COMMAND_FOLDERS: usize = 16;
/// A form of the agent's `ask` tool: its HTML, how deeply that nests, and its fields.
pub const FORM_BYTES: usize = 32 * 1024;
pub const FORM_DEPTH: usize = 64;
pub const FORM_FIELDS: usize = 32;
/// How often a field is asked for while its answer does not fit, and how often for each of its checkboxes.
pub const FORM_TRIES: usize = 3;
/// What `/diff` shows: files, one file's text before and after, all such text, and notes that name no changed file.
pub const REVIEW_FILES: usize = 200;
pub const REVIEW_FILE_BYTES: u64 = 2 * MIB as u64;
pub const REVIEW_BYTES: u64 = 8 * MIB as u64;
pub const REVIEW_NOTES: usize = 50;
/// How long lines are matched for a diff, for each MiB of its two texts and two more.
pub const DIFF_TIME_PER_MIB: Duration = Duration::from_millis(50);
/// One version of a file in the patch of `omp-acp diff`.
pub const PATCH_FILE_BYTES: u64 = 16 * MIB as u64;
/// What passes between a sandbox's git directory and the user's: a list of refs, any other
/// file but objects, the entries of one folder or of all refs, and the depth of a ref's name.
pub const GIT_LIST_BYTES: u64 = 256 * MIB as u64;
pub const GIT_FILE_BYTES: u64 = 4 * MIB as u64;
pub const GIT_ENTRIES: usize = 200_000;
pub const GIT_DEPTH: usize = 32;
/// New objects in one exchange, and the most that git may take of memory at once.
pub const GIT_OBJECT_BYTES: u64 = 2048 * MIB as u64;
/// Object folders that a repository borrows from.
pub const GIT_ALTERNATES: usize = 16;
/// One run of the user's git.
pub const GIT_PLUMBING_TIME: Duration = Duration::from_mins(2);
pub const LIST_PAGE: usize = 100;
/// Listings that one connection has begun to page through and that are kept for it.
pub const KEPT_LISTINGS: usize = 4;

/// The files and folders of a thread's copy, their bytes, and how deep they lie. An ignored folder counts as one.
pub const COPIED_ENTRIES: usize = 1_000_000;
pub const COPIED_BYTES: u64 = 16 * 1024 * MIB as u64;
pub const COPIED_DEPTH: usize = 200;
/// An ignored file such as `.env` is copied if it is no larger than this.
pub const COPIED_IGNORED_BYTES: u64 = 4 * MIB as u64;
/// A copy in which nothing waits is removed when it has been unused for this long.
pub const IDLE_COPY: Duration = Duration::from_hours(14 * 24);
/// What one runtime in a sandbox may add to its thread's history at once, and to the files beside it in all.
pub const CARRIED_HISTORY_BYTES: u64 = 1024 * MIB as u64;
pub const CARRIED_FILES: usize = 10_000;
/// How long a sandbox may take to be made or to start a program, and to end.
pub const SANDBOX_ANSWER: Duration = Duration::from_secs(30);
pub const SANDBOX_END: Duration = Duration::from_secs(5);

pub const FIRST_LINE: Duration = Duration::from_secs(30);
/// How long an owner waits for the daemon to prove itself.
pub const PROOF: Duration = Duration::from_secs(10);
/// How long the shim waits for a daemon that is restarting.
pub const RECONNECT: Duration = Duration::from_secs(5);
/// How long the shim waits for a daemon that has announced its restart.
pub const RESTART: Duration = Duration::from_mins(1);
/// How long `ask` waits for the end of its input before it says so.
pub const SILENT_INPUT: Duration = Duration::from_secs(1);
pub const NOTIFY_COMMAND: Duration = Duration::from_secs(30);
pub const RUNTIME_START: Duration = Duration::from_mins(1);
/// After `ready`, how long the guard may take to report in.
pub const GUARD_REPORT: Duration = Duration::from_secs(15);
/// A runtime that has not stopped this long after a cancel is killed.
pub const CANCEL_GRACE: Duration = Duration::from_secs(5);
/// The same for stopping its jobs, for which a service takes a process of its own.
pub const JOB_STOP: Duration = Duration::from_secs(20);
pub const CREDENTIAL_COMMAND: Duration = Duration::from_mins(1);
pub const EDITOR_WAIT_SECONDS: u32 = 600;
pub const IDLE_RUNTIME_SECONDS: u32 = 600;

/// This many crashes within [`CRASH_WINDOW`] pause new runtimes for that editor and directory.
pub const CRASHES: usize = 3;
pub const CRASH_WINDOW: Duration = Duration::from_secs(30);

/// Started runtimes that no editor has used yet.
pub const SPARES: usize = 2;
/// Directories whose models and commands are remembered, so that a thread opens with no runtime.
pub const CATALOGS: usize = 32;
/// The threads, and the projects, for which the daemon keeps what a runtime has learned.
pub const MEMORIES: usize = 64;
/// The files and folders of a project that the gate looks through, for one that OMP would read in place of a missing file.
pub const LOOKALIKE_SEARCH: usize = 2_000_000;
/// A runtime that has only read, written or edited holds nothing that another could not be given.
/// After this long it ends, unless it is the one that was used last.
pub const IDLE_READER: Duration = Duration::from_secs(15);
/// The one of them that was used last ends after this long, if a spare can take its next turn.
pub const LAST_READER: Duration = Duration::from_secs(20);

/// Turns that one `/undo` takes back.
pub const UNDO_TURNS: usize = 100;
/// Files of a turn that `/undo` asks the editor about, and the size of a file that it asks about or merges.
pub const UNDO_BUFFERS: usize = 500;
pub const UNDO_BUFFER_BYTES: u64 = 4 << 20;
/// Writes and edits, of all threads, whose files are still watched during their turn's commands though they are ignored.
pub const FOLLOWED_FILES: usize = 4096;

/// Connections at once at one of a sandbox's listeners, and those that it has to the machine's own ports.
pub const SANDBOX_CONNECTIONS: usize = 256;
pub const RELAY_BUFFER_BYTES: usize = 32 * 1024;
/// The head of a request or a response that passes a sandbox's proxy.
pub const PROXY_HEAD_BYTES: u64 = 64 * 1024;
pub const PROXY_HEADERS: usize = 128;
/// How long a client of the proxy has to take the end of its answer.
pub const PROXY_LINGER: Duration = Duration::from_secs(5);
/// The addresses of one name that are tried, how long each may take, and when the next is tried beside it.
pub const HOST_ADDRESSES: usize = 32;
pub const HOST_CONNECT: Duration = Duration::from_secs(30);
pub const NEXT_ADDRESS: Duration = Duration::from_millis(250);
/// The hosts that one turn may ask for, and how many of those questions may be open at once.
pub const TURN_HOSTS: usize = 1024;
pub const OPEN_HOST_QUESTIONS: usize = 32;
/// How often a connection that waits for an answer is checked for having been given up.
pub const WAITING_CLIENT_CHECK: Duration = Duration::from_millis(250);
/// How often a sandbox's servers are listed while it has any, and how many are read.
pub const SERVER_CHECK: Duration = Duration::from_secs(1);
pub const LISTED_LISTENERS: usize = 4096;
/// The ports of one sandbox that are forwarded at once, and those that get their old address back.
pub const FORWARDED_PORTS: usize = 16;
pub const REMEMBERED_FORWARDS: usize = 256;
