//! Lines in and text out for `attach`, with a line editor where the terminal allows one.

use std::io::{self, IsTerminal, Write};

use tokio::io::{AsyncBufReadExt, BufReader, Lines, Stdin};

use super::line_editor::LineEditor;

pub enum Console {
    Editing(LineEditor),
    Plain(Lines<BufReader<Stdin>>),
}

fn has_colour() -> bool {
    anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never
}

impl Console {
    pub fn open() -> Self {
        if super::stdin_is_terminal()
            && io::stdout().is_terminal()
            && let Some(editor) = LineEditor::open(has_colour())
        {
            return Self::Editing(editor);
        }
        Self::Plain(BufReader::new(tokio::io::stdin()).lines())
    }

    /// `None` when the user leaves.
    pub async fn line(&mut self) -> io::Result<Option<String>> {
        match self {
            Self::Editing(editor) => Ok(editor.line().await),
            Self::Plain(lines) => lines.next_line().await,
        }
    }

    pub fn write(&mut self, mut text: String) -> io::Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        if !has_colour() {
            text = anstream::adapter::strip_str(&text).to_string();
        }
        if let Self::Editing(editor) = self {
            editor.write(text);
            return Ok(());
        }
        io::stdout().write_all(text.as_bytes())?;
        io::stdout().flush()
    }
}
