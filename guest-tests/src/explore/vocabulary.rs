//! The actions and faults that the explorer knows, and what each takes to happen in the field.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

pub static VOCABULARY: LazyLock<Vocabulary> = LazyLock::new(|| {
    toml::from_str(include_str!("vocabulary.toml")).expect("a test reads the vocabulary")
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Vocabulary {
    #[serde(rename = "action")]
    pub actions: Vec<Action>,
    pub on_requests: Vec<(u32, String)>,
    pub on_functions: Vec<(u32, String)>,
    pub elsewhere: BTreeMap<String, Vec<String>>,
    functions: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Action {
    pub run: Vec<String>,
    #[serde(default = "usual_weight")]
    pub weight: u32,
    #[serde(default)]
    pub needs: Need,
    pub binding: Option<Binding>,
}

fn usual_weight() -> u32 {
    2
}

/// What an action does to a driver's hold on its device.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Binding {
    Renews,
    Ends,
}

/// The likeliest is first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Need {
    #[default]
    Nothing,
    Timing,
    Service,
    FailedCall,
    FailingDevice,
    LyingDevice,
}

impl fmt::Display for Need {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Nothing => "no fault",
            Self::Timing => "no fault, but a task that is held up",
            Self::Service => "a service event, and no fault",
            Self::FailedCall => "a call that fails in the guest, and no fault of the device",
            Self::FailingDevice => "a device that fails, loses or delays something",
            Self::LyingDevice => "a device that breaks its protocol, as hardware may never",
        })
    }
}

impl Vocabulary {
    pub fn action_of(&self, command: &str) -> Option<&Action> {
        let has_it = |action: &&Action| action.run.iter().any(|run| run == command);
        self.actions.iter().find(has_it)
    }

    pub fn is_first_way(&self, command: &str) -> bool {
        self.actions.iter().any(|action| action.run[0] == command)
    }

    /// The shell functions that `script` calls, and those that they do.
    pub fn definitions(&self, script: &str) -> String {
        let (mut definitions, mut left) = (String::new(), Vec::from_iter(&self.functions));
        let calls = |text: &str, name: &str| {
            let mut words = text.split([' ', ';', '\n', '(', ')']);
            words.any(|word| word == name)
        };
        while let Some(index) =
            (left.iter()).position(|(name, _)| calls(script, name) || calls(&definitions, name))
        {
            let (name, body) = left.remove(index);
            // The lines of a here-document cannot be indented.
            let indent = if body.contains("<<'") { "" } else { "    " };
            let body = textwrap::indent(body, indent);
            definitions += &format!("{name}() {{\n{body}\n}}\n");
        }
        definitions
    }
}
