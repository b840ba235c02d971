//! The agent's options for the model and the thinking level.

use agent_client_protocol::v1::schema as wire;

/// One option that has a list of values. It is empty if the agent has no such option.
#[derive(Default)]
pub struct Select {
    pub id: Option<wire::SessionConfigId>,
    pub current: Option<String>,
    pub values: Vec<wire::SessionConfigSelectOption>,
}

impl Select {
    pub fn find(options: &[wire::SessionConfigOption], category: &wire::SessionConfigOptionCategory) -> Self {
        let Some(option) = options.iter().find(|option| option.category.as_ref() == Some(category)) else {
            return Self::default();
        };
        let wire::SessionConfigKind::Select(select) = option.kind.clone() else {
            return Self::default();
        };
        let values = match select.options {
            wire::SessionConfigSelectOptions::Ungrouped(values) => values,
            wire::SessionConfigSelectOptions::Grouped(groups) => {
                groups.into_iter().flat_map(|group| group.options).collect()
            }
            _ => Vec::new(),
        };
        Self {
            id: Some(option.id.clone()),
            current: Some(select.current_value.to_string()),
            values,
        }
    }
}
