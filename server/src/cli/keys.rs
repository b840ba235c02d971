//! The line editor's keys: those of a shell, and a paste that stays one prompt.

use std::time::Duration;

use crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use reedline::{EditCommand, EditMode, Emacs, PromptEditMode, ReedlineEvent, ReedlineRawEvent};

/// Some terminals do not mark a paste. Text that follows Enter this soon was not typed by hand.
const PASTE_GAP: Duration = Duration::from_millis(10);
const LINE_FEED: KeyEvent = KeyEvent::new(KeyCode::Char('j'), KeyModifiers::CONTROL);

pub struct Keys {
    emacs: Emacs,
    /// The last key was Up or Down.
    is_browsing: bool,
}

fn edit(command: EditCommand) -> ReedlineEvent {
    ReedlineEvent::Edit(vec![command])
}

impl Keys {
    pub fn new() -> Self {
        let mut bindings = reedline::default_emacs_keybindings();
        bindings.add_binding(LINE_FEED.modifiers, LINE_FEED.code, edit(EditCommand::InsertNewline));
        bindings.add_binding(KeyModifiers::NONE, KeyCode::Tab, edit(EditCommand::InsertChar('\t')));
        bindings.add_binding(KeyModifiers::NONE, KeyCode::Up, ReedlineEvent::Up);
        bindings.add_binding(KeyModifiers::NONE, KeyCode::Down, ReedlineEvent::Down);
        bindings.add_binding(KeyModifiers::CONTROL, KeyCode::Char('p'), ReedlineEvent::Up);
        bindings.add_binding(KeyModifiers::CONTROL, KeyCode::Char('n'), ReedlineEvent::Down);
        Self {
            emacs: Emacs::new(bindings),
            is_browsing: false,
        }
    }

    /// Enter is a line break if more follows at once. The rest of such a paste is read in one go, and drawn once.
    fn enter(&mut self) -> ReedlineEvent {
        let mut actions = Vec::new();
        let mut last = ReedlineEvent::Enter;
        while let Some(event) = pasted_event() {
            let is_after_enter = last == ReedlineEvent::Enter;
            // The second half of CR LF.
            if is_after_enter && event == Event::Key(LINE_FEED) {
                continue;
            }
            let Ok(event) = event.try_into() else { continue };
            if is_after_enter {
                last = edit(EditCommand::InsertNewline);
            }
            actions.push(last);
            last = self.emacs.parse_event(event);
        }
        actions.push(last);
        ReedlineEvent::Multiple(actions)
    }
}

impl EditMode for Keys {
    fn parse_event(&mut self, event: ReedlineRawEvent) -> ReedlineEvent {
        let action = self.emacs.parse_event(event);
        let was_browsing = self.is_browsing;
        self.is_browsing = matches!(action, ReedlineEvent::Up | ReedlineEvent::Down);
        match action {
            ReedlineEvent::Enter => self.enter(),
            // From the end of a draft, `reedline` would recall only the lines that start with it.
            ReedlineEvent::Up if !was_browsing => {
                let leave_end = edit(EditCommand::MoveToLineStart { select: false });
                ReedlineEvent::Multiple(vec![leave_end, ReedlineEvent::Up])
            }
            action => action,
        }
    }

    fn edit_mode(&self) -> PromptEditMode {
        self.emacs.edit_mode()
    }
}

fn pasted_event() -> Option<Event> {
    if !event::poll(PASTE_GAP).ok()? {
        return None;
    }
    event::read().ok()
}
