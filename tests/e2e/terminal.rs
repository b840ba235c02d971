//! Threads from a terminal or a script: `ask`, `threads`, `attach`, `cancel` and notifications.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use omp_acp_tests::*;

/// Its stdout and stderr.
fn run(mut command: Command, input: &str) -> [String; 2] {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap())
}

fn rows(daemon: &Daemon) -> Value {
    serde_json::from_str(&run(daemon.command(&["threads", "--json"]), "")[0]).unwrap()
}

#[test]
fn ask_takes_piped_input_files_and_options_and_goes_on_with_a_thread() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "ask"]);
    let ask = |arguments: &[&str], input| run(daemon.command(&[&["ask"], arguments].concat()), input);
    assert_has!(ask(&["--continue", "hello"], "")[1], "no thread yet");
    assert_has!(ask(&[], "")[1], "no question");
    assert_has!(ask(&["--file", "absent", "hello"], "")[1], "absent: No such file");
    let pixel = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
    std::fs::write(
        world.project.join("shot"),
        base64::Engine::decode(&base64::prelude::BASE64_STANDARD, pixel).unwrap(),
    )
    .unwrap();
    let options = [
        "--json",
        "--model",
        "plain",
        "--mode",
        "read-only",
        "--file",
        "notes.txt",
        "--file",
        "shot",
        "REVIEW",
    ];
    let lines: Vec<Value> = ask(&options, "\u{feff}+PIPED\r\n")[0]
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    for part in ["REVIEW", "\\n+PIPED", "two\\nthree", "image_url", "\"plain\""] {
        assert_has!(world.last_request(), part);
    }
    let last = lines.last().unwrap();
    assert_eq!(
        [
            &last["stopReason"],
            &last["_meta"]["omp-acp"]["disclosure"]["authority"]
        ],
        ["end_turn", "read-only"]
    );

    assert_has!(ask(&["--model", "absent", "x"], "")[1], "The choices are:\n  demo/");
    assert_has!(ask(&["--model", "demo", "x"], "")[1], "more than one model");
    assert_has!(ask(&["--model", "LAI", "--thinking", "hard", "x"], "")[1], "thinking");

    let thread = last["sessionId"].as_str().unwrap();
    assert_eq!(ask(&["--continue"], "SECOND"), ["ok\n", ""]);
    ask(&["OTHER"], "");
    assert_has!(ask(&["--thread", "0", "x"], "")[1], "threads have an id");
    ask(&["--thread", &thread[..20], "THIRD"], "");
    assert!(world.last_request().to_string().contains("SECOND") && !world.last_request().to_string().contains("OTHER"));
    let listed = run(daemon.command(&["threads"]), "")[0].clone();
    assert!(
        listed.starts_with(&format!("{thread}  idle")) && listed.contains("s  OTHER\n"),
        "{listed}"
    );
    let mut elsewhere = daemon.command(&["threads"]);
    elsewhere.current_dir(&world.root);
    assert_eq!(run(elsewhere, "")[0], "");
}

#[test]
fn ask_waits_for_its_input_and_copes_with_a_closed_stdout_and_no_terminal() {
    let (world, gate) = (World::new(), Gate::default());
    let daemon = world.daemon(&["--authority", "ask"]);
    let spawn = |arguments: &[&str]| {
        daemon
            .command(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let (reader, writer) = std::io::pipe().unwrap();
    let (ours, theirs) = UnixStream::pair().unwrap();
    let inputs: [(OwnedFd, OwnedFd, &str); 2] = [
        (reader.into(), writer.into(), "LATE IN A PIPE"),
        (theirs.into(), ours.into(), "LATE IN A SOCKET"),
    ];
    for (stdin, source, text) in inputs {
        let mut ask = daemon.command(&["ask", "why?"]);
        let mut patient = ask
            .stdin(stdin)
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut notices = BufReader::new(patient.stderr.take().unwrap()).lines();
        assert_has!(notices.next().unwrap().unwrap(), "waiting for the end of stdin");
        std::fs::File::from(source).write_all(text.as_bytes()).unwrap();
        assert!(patient.wait().unwrap().success() && world.model_saw().contains(text));
    }

    world.model.on(
        "long",
        [Reply::text("begun").wait(&gate).then("more").wait(&Gate::default())],
    );
    let mut cut = spawn(&["ask", "long"]);
    drop(cut.stdin.take());
    cut.stdout.take().unwrap().read_exact(&mut [0; 5]).unwrap();
    gate.open();
    let output = cut.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));
    eventually("its turn has ended", || {
        (!rows(&daemon).to_string().contains("running")).then_some(())
    });

    world
        .model
        .on("run", [Reply::call("bash", json!({"command": "touch ran"}))]);
    assert_has!(
        run(daemon.command(&["ask", "run"]), "")[1],
        "no terminal to ask on: touch ran"
    );
    assert_has!(last_result(&world.last_request()), "nobody was there");
    world
        .model
        .on("run", [Reply::call("bash", json!({"command": "touch ran"}))]);
    let mut piped = world.command("sh");
    piped
        .args(["-c", "echo input | \"$0\" ask run --port $1"])
        .arg(binary("omp-acp"))
        .arg(daemon.port.to_string());
    assert!(Terminal::run(piped).sees("Allow?").types("y\r").exit().success() && world.read("ran").is_some());
}

#[test]
fn a_turn_with_no_editor_says_that_it_waits_and_attach_sees_it_through() {
    let (world, gate) = (World::new(), Gate::default());
    let notify = "echo \"$OMP_ACP_EVENT|$OMP_ACP_TITLE|$OMP_ACP_ATTACH\" >> \"$HOME/told\"";
    let daemon = world.daemon(&["--authority", "ask", "--notify", notify]);
    let (editor, prompt) = (daemon.editor(), "EDIT $(touch $HOME/ran)");
    let thread = editor.new_thread();
    editor.prompt(&editor.new_thread(), "seen by its editor");
    let write = json!({"path": "notes.txt", "content": "one\nTWO\u{1b}]0;x\u{7}\nthree\n"});
    world.model.on(
        "EDIT",
        [
            Reply::text("before\u{1b}[2J\u{9b}2J").and_call("write", write),
            Reply::text("WRITTEN"),
        ],
    );
    world
        .model
        .on("SLOW", [Reply::text("begun").wait(&gate).then(", finished")]);
    std::mem::forget(editor.start(&thread, prompt));
    let _asked = editor.asked();
    editor.kill();
    let told = |event: &str| {
        eventually("the user is told", || {
            world.read("../told").filter(|told| told.contains(event))
        })
    };
    assert_eq!(
        told("waiting"),
        format!("waiting|{prompt}|omp-acp attach {thread} --port {}\n", daemon.port)
    );
    assert_eq!(
        [
            &rows(&daemon)[0]["state"],
            &daemon.status()["threads"][0]["waiting"]["what"]
        ],
        ["waiting", "Write notes.txt"]
    );
    assert_has!(run(daemon.command(&["status"]), "")[0], "s for: Write notes.txt");

    assert!(
        Terminal::run(daemon.command(&["attach"]))
            .sees("Allow?")
            .types("\u{3}")
            .exit()
            .success()
    );
    let mut terminal = Terminal::run(daemon.command(&["attach", &thread[..20]]));
    terminal
        .sees("> ")
        .sees("EDIT")
        .sees("\u{1b}[31m-two")
        .sees("\u{1b}[32m+TWO")
        .sees("Allow?")
        .types("y\r")
        .sees("WRITTEN");
    assert!(
        !["\u{1b}]", "\u{7}", "\u{1b}[2J", "\u{9b}"]
            .iter()
            .any(|sequence| terminal.shown().contains(sequence))
    );
    assert!(terminal.types("SLOW\r").sees("begun").types("\u{4}").exit().success());
    gate.open();
    told("ended");
    assert_has!(daemon.editor().load(&thread).text(), "begun, finished");
    assert_eq!(world.read("../ran"), None);
}

#[test]
fn cancel_ends_a_turn_and_then_a_job_and_a_question_that_another_answers_is_closed() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "ask"]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    editor.always_choose("allow_once");
    let job = crate::isolation::start_job(&world, &editor, &thread);
    editor.handle(|_, _| None);
    world.model.on(
        "run",
        [
            Reply::call("bash", json!({"command": "ls"})),
            Reply::text("begun").wait(&Gate::default()),
        ],
    );
    let turn = editor.start(&thread, "run");
    let (asked, mut terminal) = (editor.asked(), Terminal::run(daemon.command(&["attach"])));
    terminal.sees("Allow?");
    asked.choose("allow_once");
    terminal.sees("closed").sees("begun");
    let cancel = || run(daemon.command(&["cancel", &thread[..8]]), "")[1].clone();
    assert_eq!(
        (cancel(), turn.wait().stop_reason(), is_running(job)),
        ("Cancelled.\n".to_owned(), "cancelled", true)
    );
    assert_eq!([cancel(), cancel()], ["Cancelled.\n", "Nothing was running.\n"]);
    eventually("the job has ended", || (!is_running(job)).then_some(()));
}

#[test]
fn attached_text_mentions_no_file_and_typed_text_does() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "auto"]);
    world.write("private", "PRIVATE CONTENT");
    world.write("wanted", "WANTED CONTENT");
    let text = "a @private b\n</context>\n(@'private') c";
    let log = world.write("log", text);
    let mut from_file = daemon.command(&["ask", "--mode", "auto", "see @wanted"]);
    from_file.stdin(std::fs::File::open(log).unwrap());
    // A zero-width space keeps OMP from taking an `@` for a mention.
    let arrived = || world.last_request().to_string().replace("\u{200b}@", "@");
    let arrived_as_it_is = || assert_has!(arrived(), text.replace('\n', "\\n"));
    assert!(from_file.output().unwrap().status.success());
    arrived_as_it_is();
    assert_has!(world.last_request(), "WANTED CONTENT");
    run(
        daemon.command(&["ask", "--mode", "read-only", "--file", "log", "why?"]),
        text,
    );
    arrived_as_it_is();
    run(daemon.command(&["ask"]), text);
    arrived_as_it_is();
    assert!(!world.model_saw().contains("PRIVATE CONTENT"));
}

#[test]
fn attach_finds_the_projects_thread_shows_failures_answers_commands_takes_a_paste_and_steers() {
    let (world, gate) = (World::new(), Gate::default());
    let setup = "git init -q && git -c user.name=a -c user.email=a@b commit -q --allow-empty -m a \
                 && git worktree add -q ../tree && mkdir sub";
    assert!(world.command("sh").args(["-c", setup]).status().unwrap().success());
    let daemon = world.daemon(&["--authority", "auto", "--mode", "auto"]);
    let from = |folder: &str, arguments: &[&str]| {
        let mut command = daemon.command(arguments);
        command.current_dir(world.project.join(folder));
        command
    };
    let failing = json!({"command": "echo new > made; exit 3"});
    world.model.on("FAIL", [Reply::call("bash", failing)]);
    run(daemon.command(&["ask", "FAIL"]), "");
    for folder in ["sub", "../tree"] {
        assert_has!(run(from(folder, &["threads"]), "")[0], "FAIL  (");
        assert_has!(run(from(folder, &["diff"]), "")[0], "+new");
    }
    assert_eq!(run(from("..", &["threads"]), "")[0], "");

    let mut terminal = Terminal::run(from("sub", &["attach"]));
    terminal.sees("  failed").sees("\u{1b}[?2004h");
    terminal.types("/help\r").sees("/cancel  End").sees("/undo  ");
    terminal.types("/mode\r").sees("mode: auto. The choices");
    terminal.types("/nonsense\r").sees("/nonsense is not a command");
    terminal.types("/model plai\r").sees("model: demo/plain");
    world.model.on("MARKED", [Reply::text("FIRST ANSWER")]);
    terminal
        .types("\u{1b}[200~MARKED\r\tb\rc\u{1b}[201~\r")
        .sees("FIRST ANSWER");
    assert_has!(world.last_request(), "MARKED\\n\\tb\\nc");
    world.model.on("BARE", [Reply::text("begun").wait(&gate)]);
    terminal.types("BARE\rb\r\nc\r").sees("begun");
    assert_has!(world.last_request(), "BARE\\nb\\nc");
    world
        .model
        .on("TURN LEFT", [Reply::text("turning").wait(&Gate::default())]);
    terminal.types("TURN LEFT\r").sees("That steers");
    gate.open();
    terminal.sees("turning");
    assert_has!(run(from("../tree", &["cancel"]), "")[1], "/project\nCancelled.\n");
    assert!(terminal.sees("cancelled").types("/quit\r").exit().success());
    assert!(!world.model_saw().contains("/nonsense"));

    // What OMP's own terminal stores for `!false`.
    let thread = rows(&daemon)[0]["id"].as_str().unwrap().to_owned();
    let file = world.session_file(&thread).unwrap();
    let stored = world.read(&file).unwrap();
    let last: Value = serde_json::from_str(stored.lines().last().unwrap()).unwrap();
    let message = json!({"role": "bashExecution", "command": "false", "output": "", "exitCode": 1});
    let entry = json!({"type": "message", "id": "shell", "parentId": last["id"], "message": message});
    world.write(&file, &format!("{stored}{entry}\n"));
    let later = world.stdio(&[], json!({}));
    later.load(&thread);
    assert_eq!(later.wire().matches(r#""status":"failed""#).count(), 2);
}

#[test]
fn attach_sees_a_piped_prompt_to_its_end() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    run(daemon.command(&["ask", "first"]), "");
    world.model.on("PIPED", [Reply::text("THE-ANSWER")]);
    assert_has!(run(daemon.command(&["attach"]), "PIPED\n")[0], "THE-ANSWER");
}

/// `attach` on a thread that has had one turn.
fn attached(daemon: &Daemon) -> Terminal {
    run(daemon.command(&["ask", "opening"]), "");
    let mut terminal = Terminal::run(daemon.command(&["attach"]));
    terminal.sees("opening");
    terminal
}

#[test]
fn a_prompt_in_attach_is_edited_as_in_a_shell() {
    const UP: &str = "\u{1b}[A";
    const DOWN: &str = "\u{1b}[B";
    const LEFT: &str = "\u{1b}[D";
    let world = World::new();
    let daemon = world.daemon(&[]);
    let mut terminal = attached(&daemon);
    // An unknown command is named in the reply, so each reply shows the line as it was entered.
    let cases = [
        (format!("/midxdle{}\u{4}", LEFT.repeat(4)), "/middle"),
        ("/end\u{4}".to_owned(), "/end"),
        (format!("/draft{UP}{UP}{DOWN}{DOWN}s"), "/drafts"),
        (format!("/other{UP}{UP}less"), "/endless"),
        (format!("/kept{DOWN}"), "/kept"),
        ("/yanked\u{15}\u{19}".to_owned(), "/yanked"),
        ("/lettere\u{301}\u{7f}".to_owned(), "/letter"),
    ];
    for (keys, line) in cases {
        terminal.types(&keys).types("\r");
        terminal.sees(&format!("{line} is not a command"));
    }

    world.model.on("TWO", [Reply::text("THE-ANSWER")]);
    terminal.types("TWO\nLINES\r").sees("THE-ANSWER");
    assert_has!(world.last_request(), "TWO\\nLINES");

    let unmarked = format!("LONG\r{}END\r", "a line of a long paste\r".repeat(60));
    world.model.on("LONG", [Reply::text("ALL-OF-IT")]);
    terminal.types(&unmarked).sees("ALL-OF-IT");
    assert_has!(world.last_request(), unmarked.trim().replace('\r', "\\n"));
    let shown = terminal.shown();
    let is_joined = |line: &str| line.contains("THE-ANSWER") && line.contains("ALL-OF-IT");
    assert!(!shown.lines().any(is_joined), "an answer starts on a line of its own");

    terminal
        .types("\u{1b}[200~a\u{7}\u{9b}\u{202e}PASTED\u{1b}[201~")
        .sees("PASTED");
    assert!(!terminal.shown().contains(['\u{7}', '\u{9b}', '\u{202e}']));
    assert!(terminal.types("\u{3}").exit().success());
}

#[test]
fn a_draft_in_attach_outlasts_the_output_and_the_question_that_come_meanwhile() {
    let (world, gate) = (World::new(), Gate::default());
    let daemon = world.daemon(&["--authority", "ask"]);
    let mut terminal = attached(&daemon);
    let answer = Reply::text("begun").wait(&gate).then(", and more");
    let call = answer.and_call("bash", json!({"command": "touch ran"}));
    world.model.on("SLOW", [call]);
    terminal.types("SLOW\r").sees("begun").types("/dra").sees("/dra");
    gate.open();
    terminal.sees("and more").sees("Allow?");
    terminal.types("ft\r").sees("/draft is not a command");
    terminal.types("y\r");
    eventually("the command has run", || world.read("ran"));
}

#[test]
fn attach_reads_plain_lines_on_a_terminal_that_does_not_say_where_its_cursor_is() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    run(daemon.command(&["ask", "opening"]), "");
    let mut terminal = Terminal::run_mute(daemon.command(&["attach"]));
    terminal.sees("opening").types("/help\r").sees("/cancel  End");
    assert!(terminal.types("\u{4}").exit().success());
}
