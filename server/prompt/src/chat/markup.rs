//! How an answer marks its reasoning and its calls.

use serde_json::Value;

pub(crate) const CALL_OPEN: &str = "<tool_call>";
const CALL_CLOSE: &str = "</tool_call>";
const PYTHON_CALLS: [&str; 2] = ["<|tool_call_start|>", "<|tool_call_end|>"];
const GEMMA_CALL: [&str; 2] = ["<|tool_call>", "<tool_call|>"];
/// Stands on both sides of a string, in which nothing is escaped.
pub(crate) const GEMMA_QUOTE: &str = "<|\"|>";
pub(crate) const XML_KEY: [&str; 2] = ["<parameter=", ">\n"];
pub(crate) const XML_VALUE_END: &str = "\n</parameter>\n";
pub(crate) const XML_ARGUMENTS_END: &str = "</function>";
/// What Python calls JSON's three words.
pub(crate) const PYTHON_WORDS: [(&str, &str); 3] = [("True", "true"), ("False", "false"), ("None", "null")];

/// These give an answer its structure, whether a vocabulary has tokens for them or not.
pub(crate) const TAGS: [&str; 11] = [
    ThoughtTags::Think.open(),
    ThoughtTags::Think.close(),
    "<|channel>",
    ThoughtTags::Channel.close(),
    CALL_OPEN,
    CALL_CLOSE,
    PYTHON_CALLS[0],
    PYTHON_CALLS[1],
    GEMMA_CALL[0],
    GEMMA_CALL[1],
    GEMMA_QUOTE,
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ThoughtTags {
    #[default]
    Think,
    /// Gemma 4's.
    Channel,
}

impl ThoughtTags {
    /// A model thinks if its template knows some.
    pub fn of_template(source: &str) -> Option<Self> {
        [("<channel|>", Self::Channel), ("think>", Self::Think)]
            .into_iter()
            .find(|(sign, _)| source.contains(sign))
            .map(|pair| pair.1)
    }

    pub const fn open(self) -> &'static str {
        match self {
            Self::Think => "<think>",
            Self::Channel => "<|channel>thought",
        }
    }

    pub const fn close(self) -> &'static str {
        match self {
            Self::Think => "</think>",
            Self::Channel => "<channel|>",
        }
    }
}

/// Whether an answer starts with reasoning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Thinking {
    Never,
    /// The model decides, by writing the opening tag or not.
    Optional(ThoughtTags),
    /// The prompt has opened the tag.
    Begun(ThoughtTags),
}

impl Thinking {
    pub fn tags(self) -> ThoughtTags {
        match self {
            Self::Never => ThoughtTags::default(),
            Self::Optional(tags) | Self::Begun(tags) => tags,
        }
    }
}

/// How a model writes a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallSyntax {
    /// A JSON object between `<tool_call>` tags, as in Qwen3 and SmolLM3. Models with no form of their own are taught it.
    Tagged,
    /// The object is the whole answer, as in Llama 3.
    Bare,
    /// The whole answer is a list that holds the object, as in Granite 3 and Phi-4-mini.
    Listed,
    /// `[f(key="text"), g()]`, as in LFM2.
    Python,
    /// `<function=f>` and a `<parameter=key>` for each argument, as in Qwen3.5.
    Xml,
    /// `call:f{key:<|"|>text<|"|>}`, as in Gemma 4.
    Gemma,
}

/// How a call's arguments are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Notation {
    Json,
    Python,
    Xml,
    Gemma,
}

impl CallSyntax {
    pub fn notation(self) -> Notation {
        match self {
            Self::Tagged | Self::Bare | Self::Listed => Notation::Json,
            Self::Python => Notation::Python,
            Self::Xml => Notation::Xml,
            Self::Gemma => Notation::Gemma,
        }
    }

    /// The text with which the first call starts.
    pub fn trigger(self) -> &'static str {
        match self {
            Self::Tagged | Self::Xml => CALL_OPEN,
            Self::Bare => "{",
            Self::Listed => "[{",
            Self::Python => PYTHON_CALLS[0],
            Self::Gemma => GEMMA_CALL[0],
        }
    }

    /// Whether the trigger is unlike ordinary text, so that calls can follow some, and one another.
    pub fn has_tags(self) -> bool {
        !matches!(self, Self::Bare | Self::Listed)
    }

    /// A special token that the model may write before the trigger.
    pub fn announcement(self) -> Option<&'static str> {
        match self {
            Self::Bare => Some("<|python_tag|>"),
            Self::Listed => Some("<|tool_call|>"),
            _ => None,
        }
    }

    /// What follows the trigger, what stands between two calls, and what follows the last.
    pub fn joints(self) -> [&'static [&'static str]; 3] {
        match self {
            Self::Tagged | Self::Xml => [&[], &["\n", CALL_OPEN], &[]],
            Self::Bare | Self::Listed => [&[], &[], &[]],
            Self::Python => [&["["], &[", "], &["]", PYTHON_CALLS[1]]],
            Self::Gemma => [&[], &[GEMMA_CALL[0]], &[]],
        }
    }

    /// One call's text before its arguments, cut where JSON's tokens end.
    pub fn lead(self, name: &str) -> Vec<String> {
        let (start, key) = match self {
            Self::Tagged => (&["\n", "{"][..], "\"arguments\""),
            Self::Bare => (&[][..], "\"parameters\""),
            Self::Listed => (&[][..], "\"arguments\""),
            Self::Python => return vec![format!("{name}(")],
            Self::Xml => return vec![format!("\n<function={name}>\n")],
            Self::Gemma => return vec![format!("call:{name}{{")],
        };
        let name = Value::from(name).to_string();
        start.iter().chain(&["\"name\"", ": ", &name, ", ", key, ": "]).map(|part| part.to_string()).collect()
    }

    /// All the text before the first call's arguments.
    pub fn head(self, name: &str) -> String {
        format!("{}{}{}", self.trigger(), self.joints()[0].concat(), self.lead(name).concat())
    }

    /// All the text between one call and the next one's arguments.
    pub fn later_head(self, name: &str) -> String {
        if self.has_tags() { self.joints()[1].concat() + &self.lead(name).concat() } else { self.head(name) }
    }

    /// One call's text after its arguments.
    pub fn tail(self) -> String {
        match self {
            Self::Tagged => format!("}}\n{CALL_CLOSE}"),
            Self::Bare => "}".into(),
            Self::Listed => "}]".into(),
            Self::Python => String::new(),
            Self::Xml => format!("\n{CALL_CLOSE}"),
            Self::Gemma => GEMMA_CALL[1].into(),
        }
    }
}
