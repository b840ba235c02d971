//! The fields of an HTML form, each with the text that belongs to it.

use omp_acp_policy::limits;
use scraper::{ElementRef, Html, Node};

/// Elements whose text is not part of a question.
const WITHOUT_PROSE: [&str; 6] = ["select", "textarea", "button", "script", "style", "template"];
/// Elements that do not start a new line.
const INLINE: [&str; 13] = [
    "a", "b", "code", "em", "i", "kbd", "mark", "s", "small", "span", "strong", "sub", "sup",
];
/// The types of `<input>` in which a user says nothing that we could pass on.
const UNASKED: [&str; 6] = ["hidden", "submit", "reset", "button", "image", "file"];

pub struct Field {
    pub name: String,
    /// The prose before it, its legend and its label.
    pub title: String,
    pub is_required: bool,
    pub kind: FieldKind,
}

pub enum FieldKind {
    /// Radio buttons, or a `<select>`.
    One(FormOptions),
    /// Checkboxes, or a `<select multiple>`.
    Many(FormOptions),
    Text {
        initial: String,
        length: Bounds,
    },
    Number {
        initial: String,
        bounds: Bounds,
    },
}

pub struct FormOptions {
    pub list: Vec<FormOption>,
    /// Whether they are buttons or boxes, beside which OMP takes an answer in the user's own words.
    pub are_inputs: bool,
}

pub struct FormOption {
    pub label: String,
    pub value: String,
    pub is_chosen: bool,
    pub is_disabled: bool,
}

pub struct Bounds {
    pub least: Option<f64>,
    pub most: Option<f64>,
}

/// `None` for a form that has no field, or is over a limit.
pub fn parse(html: &str) -> Option<Vec<Field>> {
    if html.len() > limits::FORM_BYTES {
        return None;
    }
    let document = Html::parse_fragment(html);
    let root = document.root_element();
    let mut reader = FormReader {
        labels: root
            .descendent_elements()
            .filter(|element| element.value().name() == "label")
            .collect(),
        fields: Vec::new(),
        prose: String::new(),
    };
    reader.read(root, 0)?;
    add_lines(&mut reader.fields.last_mut()?.title, &reader.prose);
    Some(reader.fields)
}

struct FormReader<'a> {
    labels: Vec<ElementRef<'a>>,
    fields: Vec<Field>,
    /// The text that has been read since the last control.
    prose: String,
}

impl<'a> FormReader<'a> {
    /// `None` if the form is over a limit.
    fn read(&mut self, parent: ElementRef<'a>, depth: usize) -> Option<()> {
        if depth > limits::FORM_DEPTH {
            return None;
        }
        let mut is_label = false;
        for node in parent.children() {
            let Some(element) = ElementRef::wrap(node) else {
                if let Node::Text(text) = node.value()
                    && !is_label
                {
                    self.prose += &text.replace('\n', " ");
                }
                continue;
            };
            // A button or a box with no label is named by the text that follows it.
            is_label = is_box(element) && self.label_of(element).is_none();
            let name = element.value().name();
            if is_control(element) {
                self.add(element)?;
            } else if name == "label" && labels_a_control(element) {
                for control in element.descendent_elements().filter(|inner| is_control(*inner)) {
                    self.add(control)?;
                }
            } else if !WITHOUT_PROSE.contains(&name) {
                let gap = match name {
                    "td" | "th" => " ",
                    _ if INLINE.contains(&name) => "",
                    _ => "\n",
                };
                self.prose += gap;
                self.read(element, depth + 1)?;
                self.prose += gap;
            }
        }
        Some(())
    }

    /// Adds a field, or one more choice to the field of that name. `None` past the limit.
    fn add(&mut self, control: ElementRef<'a>) -> Option<()> {
        let Some(name) = control.attr("name") else {
            return Some(());
        };
        if UNASKED.contains(&&*input_type(control)) {
            return Some(());
        }
        let label = self.label_of(control);
        let mut title = String::new();
        add_lines(&mut title, &std::mem::take(&mut self.prose));
        if !is_box(control) {
            let hint = control.attr("aria-label").or(control.attr("placeholder"));
            add_lines(&mut title, label.as_deref().or(hint).unwrap_or_default());
        }
        let is_required = has(control, "required");
        let field = Field {
            name: name.to_owned(),
            title,
            is_required,
            kind: kind(control, label),
        };
        if let Some(known) = self.fields.iter_mut().find(|known| known.name == name) {
            known.join(field);
        } else if is_box(control) || !is_disabled(control) {
            self.fields.push(field);
        }
        if self.fields.len() > limits::FORM_FIELDS {
            return None;
        }
        Some(())
    }

    fn label_of(&self, control: ElementRef<'a>) -> Option<String> {
        let around = ancestors(control).find(|element| element.value().name() == "label");
        let naming = control
            .attr("id")
            .and_then(|id| self.labels.iter().find(|label| label.attr("for") == Some(id)));
        let text = prose_in(around.or(naming.copied())?);
        if text.is_empty() { None } else { Some(text) }
    }
}

impl Field {
    /// Takes in another control of the same name.
    fn join(&mut self, other: Self) {
        add_lines(&mut self.title, &other.title);
        self.is_required |= other.is_required;
        if let FieldKind::One(choices) | FieldKind::Many(choices) = &mut self.kind
            && let FieldKind::One(more) | FieldKind::Many(more) = other.kind
        {
            choices.list.extend(more.list);
        }
    }
}

fn kind(control: ElementRef<'_>, label: Option<String>) -> FieldKind {
    let bounds = |least, most| Bounds {
        least: number(control, least),
        most: number(control, most),
    };
    let initial = control.attr("value").unwrap_or_default().to_owned();
    match (control.value().name(), &*input_type(control)) {
        ("select", _) if has(control, "multiple") => FieldKind::Many(options(control)),
        ("select", _) => FieldKind::One(options(control)),
        ("textarea", _) => FieldKind::Text {
            initial: control.text().collect(),
            length: bounds("minlength", "maxlength"),
        },
        (_, "radio") => FieldKind::One(one_box(control, label)),
        (_, "checkbox") => FieldKind::Many(one_box(control, label)),
        (_, "number" | "range") => FieldKind::Number {
            initial,
            bounds: bounds("min", "max"),
        },
        _ => FieldKind::Text {
            initial,
            length: bounds("minlength", "maxlength"),
        },
    }
}

fn options(select: ElementRef<'_>) -> FormOptions {
    let mut list = Vec::new();
    for option in select
        .descendent_elements()
        .filter(|element| element.value().name() == "option")
    {
        let text = one_line(&option.text().collect::<String>());
        list.push(FormOption {
            label: option.attr("label").unwrap_or(&text).to_owned(),
            value: option.attr("value").unwrap_or(&text).to_owned(),
            is_chosen: has(option, "selected"),
            is_disabled: is_disabled(option),
        });
    }
    FormOptions {
        list,
        are_inputs: false,
    }
}

fn one_box(control: ElementRef<'_>, label: Option<String>) -> FormOptions {
    let value = control.attr("value").unwrap_or("on");
    let following = control
        .next_sibling()
        .and_then(|node| node.value().as_text())
        .map(|text| one_line(text));
    let label = label.or(following).filter(|label| !label.is_empty());
    let choice = FormOption {
        label: label.unwrap_or_else(|| value.to_owned()),
        value: value.to_owned(),
        is_chosen: has(control, "checked"),
        is_disabled: is_disabled(control),
    };
    FormOptions {
        list: vec![choice],
        are_inputs: true,
    }
}

fn is_control(element: ElementRef<'_>) -> bool {
    ["input", "select", "textarea"].contains(&element.value().name())
}

/// A radio button or a checkbox.
fn is_box(element: ElementRef<'_>) -> bool {
    element.value().name() == "input" && ["radio", "checkbox"].contains(&&*input_type(element))
}

fn labels_a_control(label: ElementRef<'_>) -> bool {
    has(label, "for") || label.descendent_elements().any(is_control)
}

fn is_disabled(element: ElementRef<'_>) -> bool {
    has(element, "disabled") || ancestors(element).any(|outer| has(outer, "disabled"))
}

fn input_type(control: ElementRef<'_>) -> String {
    control.attr("type").unwrap_or("text").to_ascii_lowercase()
}

fn has(element: ElementRef<'_>, attribute: &str) -> bool {
    element.attr(attribute).is_some()
}

fn number(element: ElementRef<'_>, attribute: &str) -> Option<f64> {
    element.attr(attribute)?.trim().parse().ok()
}

fn ancestors(element: ElementRef<'_>) -> impl Iterator<Item = ElementRef<'_>> {
    element.ancestors().filter_map(ElementRef::wrap)
}

/// The text of a label, without that of the control in it.
fn prose_in(label: ElementRef<'_>) -> String {
    let mut prose = String::new();
    for node in label.descendants() {
        let Node::Text(text) = node.value() else { continue };
        let mut outer = node.ancestors().filter_map(ElementRef::wrap);
        if !outer.any(|element| WITHOUT_PROSE.contains(&element.value().name())) {
            prose += text;
            prose += " ";
        }
    }
    one_line(&prose)
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn add_lines(title: &mut String, text: &str) {
    for line in text.lines().map(one_line).filter(|line| !line.is_empty()) {
        if !title.is_empty() {
            title.push('\n');
        }
        title.push_str(&line);
    }
}
