//! The prompt that is being typed, on a row below the output. A paste is part of it, however many lines it has.

use std::io::{
    Write, {self},
};
use std::time::Duration;

use crossterm::cursor::{MoveToColumn, MoveUp};
use crossterm::event::{DisableBracketedPaste, EnableBracketedPaste, Event, EventStream, KeyCode, KeyModifiers};
use crossterm::style::Print;
use crossterm::terminal::{
    Clear, ClearType, {self},
};
use crossterm::{execute, queue};
use futures::StreamExt;
use tokio::time::{Instant, timeout_at};
use unicode_width::UnicodeWidthChar;

use super::printable;

const MARK: &str = "> ";
/// Some terminals do not mark a paste. Text that follows Enter this soon was not typed by hand.
const PASTE_GAP: Duration = Duration::from_millis(10);
const TAB_STOP: usize = 8;

pub struct LineEditor {
    events: EventStream,
    /// The text on each side of the cursor.
    before: String,
    after: String,
    /// Enter was pressed, and counts unless text follows before this time.
    entered: Option<Instant>,
    /// A key that came just after Enter.
    held: Option<Event>,
    history: Vec<String>,
    /// The entry of the history that is on show, or one past the last.
    recalled: usize,
    /// Where the output's unfinished line ends, or 0.
    column: usize,
}

impl LineEditor {
    pub fn open() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let editor = Self {
            events: EventStream::new(),
            before: String::new(),
            after: String::new(),
            entered: None,
            held: None,
            history: Vec::new(),
            recalled: 0,
            column: 0,
        };
        execute!(io::stdout(), EnableBracketedPaste)?;
        editor.draw()?;
        Ok(editor)
    }

    /// `None` when the user leaves. Nothing is lost if the future is dropped.
    pub async fn line(&mut self) -> io::Result<Option<String>> {
        loop {
            let event = if let Some(held) = self.held.take() {
                Some(Ok(held))
            } else if let Some(deadline) = self.entered {
                match timeout_at(deadline, self.events.next()).await {
                    Ok(event) => event,
                    Err(_) => return self.submit().map(Some),
                }
            } else {
                self.events.next().await
            };
            let Some(event) = event.transpose()? else {
                return Ok(None);
            };
            if self.entered.is_some() {
                match key_of(&event) {
                    // The second half of CR LF.
                    Some(Key::Control('j')) => continue,
                    Some(Key::Plain(KeyCode::Char(_) | KeyCode::Tab | KeyCode::Enter)) => self.insert_entered_newline(),
                    _ => {
                        self.held = Some(event);
                        return self.submit().map(Some);
                    }
                }
            }
            if let Event::Paste(text) = &event {
                self.before += &text.replace("\r\n", "\n").replace('\r', "\n");
            }
            match key_of(&event) {
                Some(Key::Control('c' | 'd')) => return Ok(None),
                Some(key) => self.edit(key),
                None => {}
            }
            self.draw()?;
        }
    }

    fn insert_entered_newline(&mut self) {
        self.entered = None;
        self.before.push('\n');
    }

    fn edit(&mut self, key: Key) {
        match key {
            Key::Plain(KeyCode::Enter) => self.entered = Some(Instant::now() + PASTE_GAP),
            Key::Plain(KeyCode::Char(letter)) => self.before.push(letter),
            Key::Plain(KeyCode::Tab) => self.before.push('\t'),
            Key::Control('j') => self.before.push('\n'),
            Key::Plain(KeyCode::Backspace) | Key::Control('h') => {
                self.before.pop();
            }
            Key::Plain(KeyCode::Delete) if !self.after.is_empty() => {
                self.after.remove(0);
            }
            Key::Plain(KeyCode::Left) => self.move_to(self.before.char_indices().last().map_or(0, |(at, _)| at)),
            Key::Plain(KeyCode::Right) if !self.after.is_empty() => self.before.push(self.after.remove(0)),
            Key::WordLeft => self.move_to(self.start_of_word()),
            Key::WordRight => {
                let rest = self.after.trim_start().trim_start_matches(is_in_word);
                self.move_to(self.before.len() + self.after.len() - rest.len());
            }
            Key::Plain(KeyCode::Home) | Key::Control('a') => self.move_to(0),
            Key::Plain(KeyCode::End) | Key::Control('e') => self.move_to(self.before.len() + self.after.len()),
            Key::Control('u') => self.before.clear(),
            Key::Control('k') => self.after.clear(),
            Key::Control('w') => self.before.truncate(self.start_of_word()),
            Key::Plain(KeyCode::Up) if self.recalled > 0 => self.recall(self.recalled - 1),
            Key::Plain(KeyCode::Down) if self.recalled < self.history.len() => self.recall(self.recalled + 1),
            _ => {}
        }
    }

    fn start_of_word(&self) -> usize {
        self.before.trim_end().trim_end_matches(is_in_word).len()
    }

    fn move_to(&mut self, offset: usize) {
        self.before += &self.after;
        self.after = self.before.split_off(offset);
    }

    fn recall(&mut self, entry: usize) {
        self.recalled = entry;
        self.before = self.history.get(entry).cloned().unwrap_or_default();
        self.after.clear();
    }

    fn submit(&mut self) -> io::Result<String> {
        self.entered = None;
        let line = std::mem::take(&mut self.before) + &std::mem::take(&mut self.after);
        if !line.trim().is_empty() {
            self.history.push(line.clone());
        }
        self.recalled = self.history.len();
        let fresh_line = if self.column > 0 { "\n" } else { "" };
        self.write(&format!("{fresh_line}{MARK}{}\n", printable(&line)))?;
        Ok(line)
    }

    /// Adds to the output above the prompt.
    pub fn write(&mut self, text: &str) -> io::Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        let mut screen = io::stdout();
        queue!(screen, MoveToColumn(0), Clear(ClearType::CurrentLine))?;
        if self.column > 0 {
            queue!(screen, MoveUp(1), move_to_column(self.column))?;
        }
        queue!(screen, Print(text.replace('\n', "\r\n")))?;
        let columns = columns();
        for letter in anstream::adapter::strip_str(text).flat_map(str::chars) {
            self.column = match letter {
                '\n' => 0,
                '\t' => (self.column + 1).next_multiple_of(TAB_STOP).min(columns - 1),
                _ if self.column + width(letter) > columns => width(letter),
                _ => self.column + width(letter),
            };
        }
        if self.column > 0 {
            queue!(screen, Print("\r\n"))?;
        }
        if self.column >= columns {
            self.column = 0;
        }
        self.draw()
    }

    /// Shows as much around the cursor as one row holds.
    fn draw(&self) -> io::Result<()> {
        let room = columns().saturating_sub(MARK.len() + 1);
        let left: String = fit(self.before.chars().rev(), room).chars().rev().collect();
        let used: usize = left.chars().map(width).sum();
        let right = fit(self.after.chars(), room - used);
        execute!(
            io::stdout(),
            MoveToColumn(0),
            Print(format!("{MARK}{left}{right}")),
            Clear(ClearType::UntilNewLine),
            move_to_column(MARK.len() + used)
        )
    }
}

impl Drop for LineEditor {
    fn drop(&mut self) {
        let mut screen = io::stdout();
        let _ = queue!(
            screen,
            MoveToColumn(0),
            Clear(ClearType::CurrentLine),
            DisableBracketedPaste
        );
        let _ = screen.flush();
        let _ = terminal::disable_raw_mode();
    }
}

#[derive(Clone, Copy)]
enum Key {
    Plain(KeyCode),
    Control(char),
    WordLeft,
    WordRight,
}

fn key_of(event: &Event) -> Option<Key> {
    let key = event.as_key_press_event()?;
    if key.modifiers == KeyModifiers::ALT {
        return match key.code {
            KeyCode::Char('b') | KeyCode::Left => Some(Key::WordLeft),
            KeyCode::Char('f') | KeyCode::Right => Some(Key::WordRight),
            _ => None,
        };
    }
    if key.modifiers != KeyModifiers::CONTROL {
        return Some(Key::Plain(key.code));
    }
    match key.code {
        KeyCode::Char(letter) => Some(Key::Control(letter)),
        KeyCode::Left => Some(Key::WordLeft),
        KeyCode::Right => Some(Key::WordRight),
        _ => None,
    }
}

fn is_in_word(letter: char) -> bool {
    !letter.is_whitespace()
}

fn width(letter: char) -> usize {
    letter.width().unwrap_or(0)
}

/// A terminal that does not know its size says 0.
fn columns() -> usize {
    match terminal::size() {
        Ok((columns @ 1.., _)) => columns.into(),
        _ => 80,
    }
}

fn move_to_column(column: usize) -> MoveToColumn {
    MoveToColumn(column.try_into().unwrap_or(0))
}

/// The first letters that fit in `room` columns, with a sign for each line break.
fn fit(letters: impl Iterator<Item = char>, mut room: usize) -> String {
    let mut shown = String::new();
    for letter in letters {
        let letter = match letter {
            '\n' => '↵',
            _ if letter.is_control() || super::acts_on_terminal(letter) => ' ',
            _ => letter,
        };
        let Some(rest) = room.checked_sub(width(letter)) else {
            break;
        };
        room = rest;
        shown.push(letter);
    }
    shown
}
