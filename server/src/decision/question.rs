//! The words in which a question is put to the model.

pub struct Question {
    /// What the model is asked, with the options in it.
    pub(super) text: String,
    /// The whole answer that each option would be.
    pub(super) answers: Vec<String>,
}

impl Question {
    /// The first option is yes.
    pub fn yes_or_no(instructions: &str) -> Self {
        Self { text: format!("{instructions}\nAnswer Yes or No."), answers: vec!["Yes".into(), "No".into()] }
    }

    /// Each option is a label and its description.
    pub fn one_of(instructions: &str, options: &[(String, &Option<String>)]) -> Self {
        let lines = options.iter().map(|(label, description)| match description {
            Some(description) => format!("- {label}: {description}\n"),
            None => format!("- {label}\n"),
        });
        Self {
            text: format!("{instructions}\nOptions:\n{}Answer with one option.", String::from_iter(lines)),
            answers: options.iter().map(|(label, _)| format!("The answer is: {label}")).collect(),
        }
    }
}
