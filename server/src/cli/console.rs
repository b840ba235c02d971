//! Lines in and text out for `attach`, on a terminal or on pipes.

use std::io::{
    IsTerminal, Write, {self},
};

use tokio::io::{AsyncBufReadExt, BufReader, Lines, Stdin};

use super::line_editor::LineEditor;

pub enum Console {
    Terminal(Box<LineEditor>),
    Pipes(Lines<BufReader<Stdin>>),
}

impl Console {
    pub fn open() -> io::Result<Self> {
        if !super::stdin_is_terminal() || !io::stdout().is_terminal() {
            return Ok(Self::Pipes(BufReader::new(tokio::io::stdin()).lines()));
        }
        Ok(Self::Terminal(Box::new(LineEditor::open()?)))
    }

    /// `None` when the user leaves.
    pub async fn line(&mut self) -> io::Result<Option<String>> {
        match self {
            Self::Pipes(lines) => lines.next_line().await,
            Self::Terminal(editor) => editor.line().await,
        }
    }

    pub fn write(&mut self, text: &str) -> io::Result<()> {
        let has_colour = anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never;
        let text = if has_colour {
            text.to_owned()
        } else {
            anstream::adapter::strip_str(text).to_string()
        };
        match self {
            Self::Terminal(editor) => editor.write(&text),
            Self::Pipes(_) => {
                io::stdout().write_all(text.as_bytes())?;
                io::stdout().flush()
            }
        }
    }
}
