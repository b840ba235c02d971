//! The prompt that is being typed, below the output. `reedline` edits it, on an OS thread of its own.

use std::borrow::Cow;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use omp_acp_base::util::Locked;
use reedline::{
    Color, ExternalOutput, Highlighter, Prompt, PromptEditMode, PromptHistorySearch, Reedline, RepaintSignal, Signal,
    StyledText,
};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::keys::Keys;

/// How often the editor looks for output, and whether it is to close.
const POLL: Duration = Duration::from_millis(40);
/// On a terminal that has hung up, the editor's read never returns.
const CLOSING: Duration = Duration::from_secs(1);

pub struct LineEditor {
    lines: UnboundedReceiver<String>,
    output: mpsc::Sender<String>,
    must_close: Arc<AtomicBool>,
    /// Disconnects once the editor has given the terminal back.
    closed: mpsc::Receiver<()>,
}

impl LineEditor {
    /// `None` on a terminal that does not say where its cursor is, which `reedline` must know.
    pub fn open(has_colour: bool) -> Option<Self> {
        crossterm::cursor::position().ok()?;
        let must_close = Arc::new(AtomicBool::new(false));
        let mut editor = Reedline::create()
            .use_bracketed_paste(true)
            .with_ansi_colors(has_colour)
            .with_edit_mode(Box::new(Keys::new()))
            .with_highlighter(Box::new(PlainText))
            .with_break_signal(must_close.clone())
            .with_poll_interval(POLL);

        let prompt = PromptBelowOutput::default();
        let (output, arrived) = mpsc::channel();
        let printer = Printer {
            arrived,
            unfinished_line: prompt.unfinished_line.clone(),
            repaint: editor.repaint_signal(),
        };
        let editor = editor.with_external_printer(printer);

        let (typed, lines) = unbounded_channel();
        let (is_open, closed) = mpsc::channel();
        std::thread::spawn(move || {
            read_lines(editor, &prompt, &typed);
            drop(is_open);
        });
        Some(Self {
            lines,
            output,
            must_close,
            closed,
        })
    }

    /// `None` when the user leaves. Nothing is lost if the future is dropped.
    pub async fn line(&mut self) -> Option<String> {
        self.lines.recv().await
    }

    /// Adds to the output above the prompt.
    pub fn write(&self, text: String) {
        let _ = self.output.send(text);
    }
}

impl Drop for LineEditor {
    fn drop(&mut self) {
        self.must_close.store(true, Ordering::Relaxed);
        let _ = self.closed.recv_timeout(CLOSING);
        let _ = crossterm::terminal::disable_raw_mode();
    }
}

fn read_lines(mut editor: Reedline, prompt: &PromptBelowOutput, typed: &UnboundedSender<String>) {
    loop {
        match editor.read_line(prompt) {
            Ok(Signal::Success(line)) => {
                // It stays on the screen, above the entered line.
                prompt.unfinished_line.locked().clear();
                let _ = typed.send(line);
            }
            // The cursor is still in the prompt.
            Ok(Signal::ExternalBreak(_)) => {
                let _ = writeln!(io::stdout());
                return;
            }
            // Ctrl-C, or Ctrl-D on an empty line.
            Ok(_) => return,
            // Most likely the terminal has closed. That is a way to leave, and must not cancel the turn.
            Err(error) => {
                let _ = writeln!(io::stderr(), "omp-acp: cannot read the terminal: {error}");
                return;
            }
        }
    }
}

/// `reedline` prints only whole lines. So that an answer shows as it streams, its last line is a part of the prompt.
struct Printer {
    arrived: mpsc::Receiver<String>,
    unfinished_line: Arc<Mutex<String>>,
    repaint: RepaintSignal,
}

impl ExternalOutput for Printer {
    fn drain(&mut self) -> io::Result<Vec<String>> {
        let mut text = self.unfinished_line.locked();
        for piece in self.arrived.try_iter() {
            text.push_str(&piece);
            self.repaint.request_repaint();
        }
        let Some(last_break) = text.rfind('\n') else {
            return Ok(Vec::new());
        };
        let whole_lines = text.drain(..=last_break).collect();
        Ok(vec![whole_lines])
    }
}

#[derive(Default)]
struct PromptBelowOutput {
    unfinished_line: Arc<Mutex<String>>,
}

impl Prompt for PromptBelowOutput {
    fn render_prompt_left(&self) -> Cow<'_, str> {
        let line = self.unfinished_line.locked();
        if line.is_empty() {
            return "".into();
        }
        format!("{line}\n").into()
    }

    fn render_prompt_right(&self) -> Cow<'_, str> {
        "".into()
    }

    fn render_prompt_indicator(&self, _: PromptEditMode) -> Cow<'_, str> {
        "> ".into()
    }

    fn render_prompt_multiline_indicator(&self) -> Cow<'_, str> {
        "  ".into()
    }

    fn render_prompt_history_search_indicator(&self, search: PromptHistorySearch) -> Cow<'_, str> {
        format!("(search: {}) ", super::printable(&search.term)).into()
    }

    fn get_prompt_color(&self) -> Color {
        Color::Default
    }
}

/// `reedline` spells out control characters, but not those that reorder text.
struct PlainText;

impl Highlighter for PlainText {
    fn highlight(&self, line: &str, _: usize) -> StyledText {
        let mut shown = StyledText::new();
        // The replacement has as many bytes as each of them, so the cursor keeps its place.
        shown.push((Color::Default.normal(), line.replace(super::reorders_text, "\u{fffd}")));
        shown
    }
}
