//! The HTML form of OMP's `ask` tool, put to the user one field at a time.

use omp_acp_policy::limits;
use serde_json::{Map, Number, Value};

use self::fields::{Bounds, Field, FieldKind, FormOption, FormOptions};
use super::messages::plain;
use crate::contract::{Answer, Listener, Question};

mod fields;

const DONE: &str = "Done";
const OTHER: &str = "Other (type your own)";
const NO_ANSWER: &str = "No answer";

pub struct Form {
    fields: Vec<Field>,
}

/// The user has declined, or could not be asked. That ends the whole form.
struct Declined;

/// What to send for a field. `None` leaves it out.
type Filled = Result<Option<Value>, Declined>;

impl Form {
    /// `None` for a form that has no field, or is over a limit.
    pub fn parse(html: &str) -> Option<Self> {
        Some(Self {
            fields: fields::parse(&plain(html))?,
        })
    }

    /// The answers by each field's name. `None` if the user declined any.
    pub async fn fill(&self, listener: &dyn Listener) -> Option<Map<String, Value>> {
        let mut data = Map::new();
        for field in &self.fields {
            let title = if field.title.is_empty() {
                &field.name
            } else {
                &field.title
            };
            let asker = Asker {
                listener,
                title,
                is_required: field.is_required,
            };
            if let Some(value) = asker.fill(&field.kind).await.ok()? {
                data.insert(field.name.clone(), value);
            }
        }
        Some(data)
    }
}

/// Asks for one field.
struct Asker<'a> {
    listener: &'a dyn Listener,
    title: &'a str,
    is_required: bool,
}

impl Asker<'_> {
    async fn fill(&self, kind: &FieldKind) -> Filled {
        match kind {
            FieldKind::One(choices) | FieldKind::Many(choices) if choices.enabled().is_empty() => Ok(None),
            FieldKind::One(choices) => self.one(choices).await,
            FieldKind::Many(choices) => match &choices.list[..] {
                [only] => self.yes_or_no(only).await,
                _ => self.many(choices).await,
            },
            FieldKind::Text { initial, length } => {
                let rule = format!("Type an answer{}.", length.describe(" characters"));
                self.typed(initial, &rule, |typed| read_text(typed, length)).await
            }
            FieldKind::Number { initial, bounds } => {
                let rule = format!("Type a number{}.", bounds.describe(""));
                self.typed(initial, &rule, |typed| read_number(typed, bounds)).await
            }
        }
    }

    async fn one(&self, choices: &FormOptions) -> Filled {
        let enabled = choices.enabled();
        let mut options = Vec::new();
        for (index, choice) in enabled.iter().enumerate() {
            let mark = if choice.is_chosen { " (suggested)" } else { "" };
            // The number tells two choices with one label apart.
            options.push(format!("{}. {}{mark}", index + 1, choice.label));
        }
        if choices.take_own_words() {
            options.push(OTHER.to_owned());
        }
        if !self.is_required {
            options.push(NO_ANSWER.to_owned());
        }
        let picked = self.select(self.title, &options).await?;
        match enabled.get(picked) {
            Some(choice) => Ok(Some(choice.value.clone().into())),
            None if options[picked] == OTHER => self.typed("", "Type an answer.", |typed| Some(typed.into())).await,
            None => Ok(None),
        }
    }

    async fn yes_or_no(&self, choice: &FormOption) -> Filled {
        let title = format!("{}\n{}", self.title, choice.label);
        match self.select(&title, &["Yes".to_owned(), "No".to_owned()]).await? {
            0 => Ok(Some(choice.value.clone().into())),
            _ if self.is_required => Err(Declined),
            _ => Ok(None),
        }
    }

    /// Each answer ticks or unticks one choice, until the user is done.
    async fn many(&self, choices: &FormOptions) -> Filled {
        let enabled = choices.enabled();
        let mut ticks: Vec<bool> = enabled.iter().map(|choice| choice.is_chosen).collect();
        let mut own_words = String::new();
        for _ in 0..limits::FORM_TRIES * (enabled.len() + 1) {
            let mut options = Vec::new();
            let mut values = Vec::new();
            for (index, choice) in enabled.iter().enumerate() {
                options.push(format!(
                    "{}. [{}] {}",
                    index + 1,
                    if ticks[index] { 'x' } else { ' ' },
                    choice.label
                ));
                if ticks[index] {
                    values.push(choice.value.clone());
                }
            }
            if !own_words.is_empty() {
                values.push(own_words.clone());
            }
            if choices.take_own_words() {
                options.push(OTHER.to_owned());
            }
            if !self.is_required || !values.is_empty() {
                options.push(DONE.to_owned());
            }
            let picked = self.select(self.title, &options).await?;
            match ticks.get_mut(picked) {
                Some(tick) => *tick = !*tick,
                None if options[picked] == OTHER => own_words = self.input(self.title, &own_words).await?,
                None => return Ok(Some(values.into())),
            }
        }
        Err(Declined)
    }

    /// Asks again, with the `rule`, while `read` does not take the text: OMP fails the whole call for one bad value.
    async fn typed(&self, initial: &str, rule: &str, read: impl Fn(&str) -> Option<Value>) -> Filled {
        let mut title = self.title.to_owned();
        let mut text = initial.to_owned();
        for _ in 0..limits::FORM_TRIES {
            text = self.input(&title, &text).await?;
            if text.trim().is_empty() {
                if !self.is_required {
                    return Ok(None);
                }
            } else if let Some(value) = read(&text) {
                return Ok(Some(value));
            }
            title = format!("{}\n{rule}", self.title);
        }
        Err(Declined)
    }

    /// The index of the option that the user picked.
    async fn select(&self, title: &str, options: &[String]) -> Result<usize, Declined> {
        let picked = self
            .ask(Question::Select {
                title: title.to_owned(),
                options: options.to_vec(),
            })
            .await?;
        options.iter().position(|option| *option == picked).ok_or(Declined)
    }

    async fn input(&self, title: &str, initial: &str) -> Result<String, Declined> {
        let initial = if initial.is_empty() {
            None
        } else {
            Some(initial.to_owned())
        };
        self.ask(Question::Input {
            title: title.to_owned(),
            initial,
        })
        .await
    }

    async fn ask(&self, question: Question) -> Result<String, Declined> {
        match self.listener.ask(question).await {
            Some(Answer::Text(text)) => Ok(text),
            _ => Err(Declined),
        }
    }
}

/// HTML counts a text's length in UTF-16 units.
fn read_text(typed: &str, length: &Bounds) -> Option<Value> {
    let units = u32::try_from(typed.encode_utf16().count()).ok()?;
    if !length.hold(f64::from(units)) {
        return None;
    }
    Some(typed.into())
}

fn read_number(typed: &str, bounds: &Bounds) -> Option<Value> {
    let number: Number = typed.trim().parse().ok()?;
    if !bounds.hold(number.as_f64()?) {
        return None;
    }
    Some(Value::Number(number))
}

impl FormOptions {
    fn enabled(&self) -> Vec<&FormOption> {
        self.list.iter().filter(|choice| !choice.is_disabled).collect()
    }

    /// OMP takes an answer in the user's own words beside
    /// two or more buttons or boxes, unless the form has an "Other" of its own.
    fn take_own_words(&self) -> bool {
        let has_other = self
            .list
            .iter()
            .any(|choice| choice.label.to_lowercase().starts_with("other"));
        self.are_inputs && self.list.len() > 1 && !has_other
    }
}

impl Bounds {
    fn hold(&self, number: f64) -> bool {
        self.least.is_none_or(|least| number >= least) && self.most.is_none_or(|most| number <= most)
    }

    fn describe(&self, unit: &str) -> String {
        match (self.least, self.most) {
            (Some(least), Some(most)) => format!(" of {least} to {most}{unit}"),
            (Some(least), None) => format!(" of at least {least}{unit}"),
            (None, Some(most)) => format!(" of at most {most}{unit}"),
            (None, None) => String::new(),
        }
    }
}
