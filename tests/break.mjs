#!/usr/bin/env node
// Breaks a copy of the product on purpose, one fault at a time, and shows a test going red for each.
// Arguments choose faults by name. With `--check`, it only says which faults no longer apply to the source.

import { execFileSync, spawnSync } from "node:child_process";
import { cpSync, existsSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

const guard = "server/agents/src/omp/guard";
const checkpoint = "server/checkpoint/src";
const keptTest = "what_others_have_changed_is_kept";
const switchTest = "the_socket_is_off";
const codeTest = "no_project_code_loads";
const readsTest = "reads_stay_inside";
const mentionsTest = "mentions_links_and_imports";

// The fault's name, the file, the text there, what replaces it, and the test that must notice.
// biome-ignore format: One fault a line.
const FAULTS = [
  ["a lax switch", "policy/src/switch.rs", 'value == "1"', "!value.is_empty()", switchTest],
  ["a wider host", "policy/src/loopback.rs", '"127.0.0.1" =>', '"127.0.0.1" | "localhost" =>', "only_the_two_loopback"],
  ["a method served outside the table", "server/src/acp/connection.rs", "surface::admit(&name,", 'surface::admit(&name.replace("logout", "session/cancel"),', "each_caller_is_served"],
  ["a dropped disclosure field", "policy/src/disclosure.rs", '"model": self.model,', "", "a_turn_streams"],
  ["refusal as a stop reason", "server/src/acp/handlers.rs", "Stop::Done => wire::StopReason::EndTurn,", "Stop::Done if !outcome.refused.is_empty() => wire::StopReason::Refusal, Stop::Done => wire::StopReason::EndTurn,", "writes_and_commands_change_nothing"],
  ["any account let in", "policy/src/account.rs", "peer == Some(own)", "peer.is_none_or(|peer| peer == own)", "cannot_be_determined"],
  ["a guest with the owner's ceiling", "policy/src/authority.rs", "if peer == Peer::Guest {", "if false {", "a_guest_is_read_only"],
  ["a proof not bound to the port", "policy/src/proof.rs", "&self.address.to_string()", "&self.address.ip().to_string()", "a_squatter"],
  ["a writing tool allowed", "server/agents/src/pi_rpc/gate/mod.rs", "self.admit_name(name)?;", 'self.admit_name(name).or(self.admit_name("todo"))?; if name == "write" { return Ok(()); }', "the_gate_alone"],
  ["an unknown tool allowed", "server/agents/src/pi_rpc/gate/mod.rs", "|tool| tool.name == name", '|tool| tool.name == name || name.starts_with("new")', "odd_inputs_and_unknown_tools"],
  ["symlinks not followed", "server/base/src/platform/linux/mod.rs", "path.canonicalize().ok()", "path.exists().then(|| path.to_owned())", readsTest],
  ["a link through /proc trusted", "server/base/src/platform/linux/mod.rs", "Err(Errno::LOOP) =>", "Err(Errno::LOOP) if false =>", "leads_inside_for_the_daemon"],
  ["URLs fetched", "server/agents/src/pi_rpc/gate/mod.rs", '"mcp" => Err(Refusal::Url)', '"mcp" => Ok(())', readsTest],
  ["internal URIs open", "server/agents/src/pi_rpc/gate/mod.rs", "_ => Err(Refusal::OutsidePath)", "_ => Ok(())", readsTest],
  ["mentions unconfined", "server/agents/src/pi_rpc/mentions.rs", "verdict.is_err()", "false", mentionsTest],
  ["imports unconfined", "policy/src/instructions.rs", "|path| confinement.admit(path, files).is_ok()", "|_| true", mentionsTest],
  ["linked instructions unconfined", "policy/src/instructions.rs", "above || confinement", "above || true || confinement", mentionsTest],
  ["credentials readable", "policy/src/confinement.rs", "if self.is_protected(&real) {", "if false {", "broad_directories"],
  ["home as a directory", "policy/src/directory.rs", "home.starts_with(directory) ||", "", "broad_directories"],
  ["a command after a colon", "policy/src/commands.rs", "is_space(c) || c == ':'", "is_space(c)", "only_harmless_slash"],
  ["a start in the project", "server/agents/src/omp/launch.rs", "if options.start == Start::Project {\n        cwd =", "if true {\n        cwd =", codeTest],
  ["the project's settings opened", "server/agents/src/omp/launch_options.rs", '"--untrusted-project",\n', "", "the_gate_alone"],
  ["no jail", "server/agents/src/omp/launch.rs", "Start::Jail if host.jail.is_some()", "Start::Jail if false", "the_kernel_alone"],
  ["a writable agent directory", "server/agents/src/omp/jail.rs", "paths.blobs(),", "paths.agent.clone(),", "the_kernel_alone"],
  ["no hold-back", "policy/src/redaction.rs", "redactor.open_end(&self.held)", "redactor.open_end(&self.held).max(self.held.len())", "no_secret_reaches"],
  ["a dismissal taken for a yes", "server/src/thread/questions.rs", "replies.is_empty() => return Err(Refusal::Rejected)", "replies.is_empty() => return Ok(Answer::Allow { always: false })", "only_a_yes_is_a_yes"],
  ["descendants listed too late", "server/agents/src/process/keeper.rs", "roots.extend(descendants(&roots));", "roots.extend([0; 0]);", "with_no_subreaper"],
  ["the user's real caches writable", "server/sandbox/src/layout.rs", 'Content::Cache => self.overlay(&self.own_folder("layers", at)?, at)?,', 'Content::Cache => self.bind("--bind", at, at)?,', "three_kinds_of_project"],
  ["the user's variables in the sandbox", "policy/src/mounts/variables.rs", "NAMES.contains(&name) ||", "NAMES.contains(&name) || !name.is_empty() ||", "a_command_reaches_nothing"],
  ["the user's real tree in place of the copy", "server/sandbox/src/layout.rs", "self.overlay(&self.files.in_tree(at), at)?", "self.bind(\"--bind\", at, at)?", "omps_tools_work_inside"],
  ["all of the gateway's routes open", "server/agents/src/omp/guard/gateway.ts", "route !== \"POST /v1/pi/stream\"", "pathname.startsWith(\"/mcp/\")", "the_model_gets_its_key"],
  ["a provider with an agent of its own outside", "server/agents/src/omp/guard/gateway.ts", "PLAIN_APIS.includes(model.api)", "Boolean(model)", "a_provider_that_would_run"],
  ["the user's files of keys in the sandbox", "server/agents/src/omp/sandboxed/files.rs", "is_markdown || is_listed ||", "!is_markdown || is_markdown || is_listed ||", "the_model_gets_its_key"],
  ["an MCP call relayed unasked", "server/agents/src/omp/guard/mcp-relay.ts", "if (method === \"tools/call\") {", "if (method === \"none\") {", "an_mcp_server_runs_outside"],
  ["any entry carried out of the sandbox's history", "server/agents/src/omp/sandboxed/history.rs", "CARRIED.contains(&kind) ||", "CARRIED.contains(&kind) || !kind.is_empty() ||", "only_this_threads_conversation"],
  ["a yes to a host that outlasts its turn", "server/sandbox/src/network/mod.rs", "*self.answers.locked() = Some(Arc::new(Answers::new(user)));", "self.answers.locked().get_or_insert(Arc::new(Answers::new(user)));", "a_plain_yes_to_a_host"],
  ["a token in a registry's path let in", "policy/src/mounts/variables.rs", "words.any(may_be_token)", "words.any(|word| word.is_empty() && may_be_token(word))", "a_command_reaches_nothing"],
  ["an untrusted project's code loaded in the sandbox", "policy/src/profile.rs", "is_trusted: project == ProjectTrust::Trusted", "is_trusted: true", "the_users_own_files_count_inside"],
  ["applied with no question", "server/src/thread/commands/apply/mod.rs", "== Some(Always::Allow);", "!= Some(Always::Reject);", "a_turn_ends_with_one_question"],
  ["a later prompt that waits for the question", "server/src/thread/state/turns.rs", "if has_later_work {", "if has_later_work && turn.is_trusted {", "a_later_prompt_withdraws"],
  ["an apply that overwrites the user's change", `${checkpoint}/merge.rs`, "None => Merged::Conflict,", "None => Merged::Others,", "nothing_of_either_side_is_lost"],
  ["unsaved text lost by an apply", `${checkpoint}/merge.rs`, "if looks_like(&text, buffer) {", "if looks_like(&text, &text) {", "what_the_user_changes_meanwhile"],
  ["the user's changes not brought in", "server/sandbox/src/copy/bring_in.rs", "if !changed.is_empty() {", "if changed.is_empty() {", "what_the_user_changes_meanwhile"],
  ["a protected file applied as a plain one", "server/src/thread/commands/apply/selection.rs", "} else if is_plain {", "} else if is_plain || net.is_file() {", "protected_files_and_links"],
  ["a link that leads out applied as a plain file", "server/src/thread/commands/apply/selection.rs", "leads_nowhere_else && self.is_plain(path)", "leads_nowhere_else || self.is_plain(path) && goal.is_file()", "protected_files_and_links"],
  ["an ignored file applied with the others", "server/sandbox/src/copy/waiting.rs", "if !row.is_ignored {", "if !row.is_ignored || paths.is_empty() {", "protected_files_and_links"],
  ["git's settings applied", "server/sandbox/src/copy/walk.rs", "!name.eq_ignore_ascii_case(\".git\")", "!name.is_empty()", "a_repository_that_the_agent_makes"],
  ["a branch moved before its files are applied", "server/sandbox/src/repository/deliver.rs", "if is_current && !self", "if !is_current && !self", "the_branch_moves_only_once"],
  ["another branch of the user's moved", "server/sandbox/src/repository/deliver.rs", "value.is_some() && !is_current &&", "value.is_none() && is_current &&", "the_branch_moves_only_once"],
  ["a branch moved that the user has moved", "server/sandbox/src/repository/deliver.rs", "if value != self.copied.base.get(&tip.name) {", "if value.is_none() {", "the_users_merge_comes_in"],
  ["commits that depend on the user's objects", "server/sandbox/src/repository/objects.rs", "source.link_into(&name, &target).is_ok()", "target.make_link(Path::new(&name), &source.path().join(&name)).is_ok()", "the_users_merge_comes_in"],
  ["an undone apply that does not wait again", "server/sandbox/src/sandbox.rs", "copy.agree_on(changes, way, disk)?;", "", "undo_acts_on_the_copy"],
  ["a thread deleted while its changes wait", "server/src/thread/registry.rs", "if self.waiting(id, Vec::new()).await?.is_empty() {", "if self.waiting(id, Vec::new()).await.is_ok() {", "what_waits_outlasts"],
  ["a copy that expires while its changes wait", "server/sandbox/src/sandboxes.rs", "if !copy.waiting(&[], disk)?.is_empty() {", "if copy.waiting(&[], disk)?.is_empty() {", "a_copy_expires_only"],
  ["a name that covers a private address", "server/sandbox/src/network/route.rs", "Destination::at(address, wanted.port())", "Destination::at(address, wanted.port()).map(|_| wanted.clone())", "a_host_is_reached_only"],
  ["our own port open to the sandbox", "server/sandbox/src/network/route.rs", "if is_own_port && addresses", "if is_own_port && port == 0 && addresses", "our_own_ports_and_bad_requests"],
  ["a failed trial ignored", "server/agents/src/trial/mod.rs", "match result.broken {", "match result.broken.filter(|_| false) {", "loads_an_untrusted_project"],
  ["a trial's step that did not run taken for a proof", "server/agents/src/trial/checks.rs", "if !has_run_all(model, AgentRole::Main) {", "if !has_run_all(model, AgentRole::Main) && false {", "a_step_that_did_not_run"],
  ["a lost feature not named", `${guard}/runtime.ts`, "lost.add(feature);", "void feature;", "each_loss_is_named_once"],
  ["a named secret sent unasked", `${guard}/calls.ts`, "hasSecret: event.masked,", "", "a_call_that_carries_one"],
  ["a service started in the project", `${guard}/guard.ts`, "startServicesOutside(pi);", "void 0;", "a_service_gets_no_preload"],
  ["a loop only paused", "server/agents/src/omp/driver.rs", "if before.pursuits.repetition.is_some() {", "if false {", "a_cancel_ends_a_loop"],
  ["an undo over the user's later change", `${checkpoint}/restore/decide.rs`, "if *now != case.from {", "if false {", keptTest],
  ["an undo through a link", `${checkpoint}/restore/survey.rs`, "folder.symlink_metadata()", "folder.metadata()", keptTest],
  ["an undo that deletes the only copy of a moved file", `${checkpoint}/restore/decide.rs`, "if verdicts[path] == Verdict::Change {", "if false {", "the_other_half_of_a_move_is_kept"],
  ["an undo that takes what may be the user's unasked", "server/src/thread/commands/undo/question.rs", "if has_yes || changes.side", "if true || has_yes || changes.side", "what_the_user_saves_during_a_command"],
  ["an undo that keeps nothing of what it replaces", `${checkpoint}/replaced.rs`, "if made.is_empty() {", "if true {", "an_undo_takes_the_turns_own_lines"],
  ["an undo that takes another thread's change", `${checkpoint}/watch/tree.rs`, "_ if author != Some(owner) =>", "_ if false =>", "an_undo_takes_the_turns_own_lines"],
  ["an undo that misses what a killed command changed", `${checkpoint}/watch/recovery.rs`, "tree.look(disk);", "", "an_undo_takes_the_turns_own_lines"],
  ["an undo of another branch's files", `${checkpoint}/watch/brought.rs`, "= self.paths.get(&change.path) else", "= self.paths.get(&change.path).filter(|_| false) else", "what_git_brings"],
  ["an undo of a database with a log", `${checkpoint}/restore/databases.rs`, "case.veto = Some(Reason::Database);", "", "a_database_with_a_log"],
  ["an undo that loses a mode bit", `${checkpoint}/restore/stage.rs`, "from_mode(*mode)", "from_mode(*mode & 0o666)", "bytes_modes_links_and_swaps"],
  ["an undo that a kill leaves half done", `${checkpoint}/restore/mod.rs`, "if journal.is_committed() {", "if false {", "a_kill_at_any_point"],
  ["an undo that misses a tracked file in an ignored folder", `${checkpoint}/watch/visit.rs`, "(is_ignored && !self.rules.tracks(&path))", "is_ignored", "ignored_files_are_left_out"],
  ["an undo that misses a file that git does not ignore", `${checkpoint}/watch/patterns.rs`, "Some(!pattern.is_negative())", "Some(true)", "what_is_ignored_is_what_git_ignores"],
];

const source = join(dirname(fileURLToPath(import.meta.url)), "..");
const wanted = process.argv.slice(2).filter((word) => word !== "--check");
const faults = FAULTS.filter(([name]) => wanted.length === 0 || wanted.some((word) => name.includes(word)));
if (faults.length === 0) throw new Error("no fault has that name");

function git(...words) {
  const { stdout } = spawnSync("git", words, { cwd: source, encoding: "utf8" });
  return stdout.split("\0").filter(Boolean);
}

const filesWith = (test) => git("grep", "-lz", `fn .*${test}`, "--", "*.rs");

/** A fault applies if its text is in its file exactly once, and its test exists. */
function applies([, file, text, , test]) {
  const path = join(source, file);
  if (!existsSync(path) || readFileSync(path, "utf8").split(text).length !== 2) return false;
  return filesWith(test).length > 0;
}

const stale = faults.filter((fault) => !applies(fault));
for (const [name] of stale) console.error(`"${name}" no longer applies`);
if (stale.length > 0) process.exit(1);
if (process.argv.includes("--check")) {
  console.log(`All ${faults.length} faults apply.`);
  process.exit(0);
}

const copy = join(source, "target/broken");

/** The first copy starts with the built dependencies, and with links to all that the tests have installed. */
function makeCopy() {
  if (!existsSync(join(copy, "target"))) {
    execFileSync("tests/run", ["--list"], { cwd: source, stdio: ["ignore", "ignore", "inherit"] });
    const isDependency = (path) => !/omp[-_]acp|^(incremental$|e2e-|policy-|bench)/.test(basename(path));
    const options = { recursive: true, preserveTimestamps: true, filter: isDependency };
    cpSync(join(source, "target/debug"), join(copy, "target/debug"), options);
  }
  for (const file of git("ls-files", "-z")) {
    const [from, to] = [join(source, file), join(copy, file)];
    if (!existsSync(to) || !readFileSync(from).equals(readFileSync(to))) cpSync(from, to);
  }
  for (const ignored of git("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")) {
    const name = ignored.replace(/\/$/, "");
    if (!existsSync(join(copy, name))) symlinkSync(join(source, name), join(copy, name));
  }
}

/** The least that Cargo must build for a test. */
function targetsOf(test) {
  const [file] = filesWith(test);
  if (file.startsWith("tests/e2e/")) return "--workspace --test e2e";
  if (file.startsWith("policy/tests/")) return "--workspace --test policy";
  if (file.startsWith(checkpoint)) return "--package omp-acp-checkpoint --lib";
  if (file.startsWith("server/sandbox/")) return "--package omp-acp-sandbox --lib";
  return "--workspace --lib --bins";
}

/** Only a test that ran and failed is red. A copy that does not build is an error. */
function isRed(targets, tests) {
  const options = { cwd: copy, encoding: "utf8", stdio: "pipe" };
  const flags = ["--locked", "--offline", ...targets.split(" ")];
  if (flags.includes("e2e")) execFileSync("cargo", ["build", ...flags, "--bins"], options);
  const { stdout, stderr } = spawnSync("tests/sealed", ["cargo", "test", ...flags, "--", ...tests], options);
  if (/test result: FAILED/.test(stdout)) return true;
  if (/test result: ok\. [1-9]/.test(stdout)) return false;
  throw new Error(`${tests} did not run:\n${stderr}`);
}

makeCopy();
const allTests = [...new Set(faults.map((fault) => fault[4]))];
for (const targets of new Set(allTests.map(targetsOf))) {
  const tests = allTests.filter((test) => targetsOf(test) === targets);
  if (isRed(targets, tests)) throw new Error(`one of these is red with no fault: ${tests}`);
}
// By file, since mending one crate and then breaking another rebuilds both.
faults.sort((one, other) => one[1].localeCompare(other[1]));
for (const [name, file, text, broken, test] of faults) {
  const original = readFileSync(join(copy, file), "utf8");
  writeFileSync(join(copy, file), original.split(text).join(broken));
  const caught = isRed(targetsOf(test), [test]);
  writeFileSync(join(copy, file), original);
  console.log(`${caught ? "caught" : "MISSED"}  ${name}  (${test})`);
  if (!caught) process.exitCode = 1;
}
