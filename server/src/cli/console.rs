//! Lines in and text out for `attach`. On a terminal, the line that is being typed stays below the output.

use std::io::{self, IsTerminal, Write};

use futures::AsyncWriteExt;
use rustyline_async::{Readline, ReadlineEvent, SharedWriter};
use tokio::io::{AsyncBufReadExt, BufReader, Lines, Stdin};

use super::client::Failure;

pub enum Console {
    Terminal(Box<Readline>, SharedWriter),
    Pipes(Lines<BufReader<Stdin>>),
}

impl Console {
    pub fn open() -> Result<Self, Failure> {
        if !super::stdin_is_terminal() || !io::stdout().is_terminal() {
            return Ok(Self::Pipes(BufReader::new(tokio::io::stdin()).lines()));
        }
        let (input, output) = Readline::new("> ".to_owned())?;
        Ok(Self::Terminal(Box::new(input), output))
    }

    /// `None` when the user leaves. What was written shows while this is awaited.
    pub async fn line(&mut self) -> Result<Option<String>, Failure> {
        match self {
            Self::Pipes(lines) => Ok(lines.next_line().await?),
            Self::Terminal(input, _) => {
                let ReadlineEvent::Line(line) = input.readline().await? else {
                    return Ok(None);
                };
                input.add_history_entry(line.clone());
                Ok(Some(line))
            }
        }
    }

    pub async fn write(&mut self, text: &str) -> io::Result<()> {
        let has_colour = anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never;
        let text = if has_colour {
            text.to_owned()
        } else {
            anstream::adapter::strip_str(text).to_string()
        };
        let Self::Terminal(_, output) = self else {
            io::stdout().write_all(text.as_bytes())?;
            return io::stdout().flush();
        };
        // The line editor measures an unfinished line only if it comes alone.
        let (whole, unfinished) = text.split_at(text.rfind('\n').map_or(0, |at| at + 1));
        AsyncWriteExt::write_all(output, whole.as_bytes()).await?;
        if !unfinished.is_empty() {
            AsyncWriteExt::write_all(output, unfinished.as_bytes()).await?;
            AsyncWriteExt::flush(output).await?;
        }
        Ok(())
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        if let Self::Terminal(input, _) = self {
            let _ = input.flush();
        }
    }
}
