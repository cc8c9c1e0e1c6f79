//! The data sets that come from a file: sharegpt, sonnet and custom.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use rand::seq::{IndexedRandom, SliceRandom};
use serde::Deserialize;
use serde_json::Value;

use super::records::{self, Place};
use super::{Prompt, Sampler};
use crate::json::word;
use crate::workload::{Data, DatasetName, MAX_COUNT};
use crate::{Skip, text};

const SONNET_INSTRUCTION: &str = "Recite as many lines of this poem as you can:\n";
const SONNET_DRAWS: usize = 20;
const SHAREGPT_FORMAT: &str = "a sharegpt data set is JSON or JSON lines of \
    {\"conversations\": [{\"value\": QUESTION}, {\"value\": ANSWER}]}; for another kind, pass --dataset-name";
const CUSTOM_FORMAT: &str = "a custom data set is JSON or JSON lines of {\"prompt\": TEXT}";

pub enum Corpus {
    /// The first two turns of each conversation.
    Sharegpt(Vec<(String, String)>),
    /// Lines, each with its line feed.
    Sonnet(Vec<String>),
    Custom(Vec<(Place, Row)>),
}

#[derive(Deserialize)]
struct Conversation {
    #[serde(default)]
    conversations: Vec<Turn>,
}

#[derive(Deserialize)]
struct Turn {
    value: String,
}

#[derive(Deserialize)]
pub struct Row {
    prompt: String,
    #[serde(default)]
    output_tokens: Value,
}

impl Corpus {
    pub fn open(data: &Data) -> Result<Self> {
        text::load(&locate(data)?, |text| Self::parse(data.dataset_name, text))
    }

    pub fn parse(name: DatasetName, text: &str) -> Result<Self> {
        ensure!(!text.trim().is_empty(), "it is empty");
        Ok(match name {
            DatasetName::Sharegpt => {
                let opening = |(_, conversation): (Place, Conversation)| {
                    let mut turns = conversation.conversations.into_iter().map(|turn| turn.value);
                    turns.next().zip(turns.next())
                };
                let openings: Vec<_> =
                    records::parse(text, SHAREGPT_FORMAT)?.into_iter().filter_map(opening).collect();
                ensure!(!openings.is_empty(), "it has no conversation of two turns; {SHAREGPT_FORMAT}");
                Self::Sharegpt(openings)
            }
            DatasetName::Sonnet => {
                let lines = text.lines().map(str::trim_end).filter(|line| !line.is_empty());
                Self::Sonnet(lines.map(|line| format!("{line}\n")).collect())
            }
            _ => {
                let rows = records::parse(text, CUSTOM_FORMAT)?;
                ensure!(!rows.is_empty(), "it is empty");
                Self::Custom(rows)
            }
        })
    }

    pub(super) fn sample(&self, sampler: &Sampler) -> Result<Vec<Prompt>> {
        match self {
            Self::Sharegpt(openings) => {
                sampler.pick(openings, |(question, answer)| sampler.sharegpt(question, answer))
            }
            Self::Sonnet(lines) => sampler.sonnet(lines),
            Self::Custom(rows) => sampler.pick(rows, |(place, row)| sampler.custom(*place, row).map(Some)),
        }
    }
}

fn locate(data: &Data) -> Result<PathBuf> {
    const ADVICE: &str = "pass --dataset-path, or --dataset-name random";
    let Some(path) = &data.dataset_path else { bail!(Skip(format!("its data set needs a file; {ADVICE}"))) };
    // vLLM's runner makes sonnet_4x.txt by repeating sonnet.txt, which draws the same lines.
    let original = path.ends_with("sonnet_4x.txt").then(|| path.with_file_name("sonnet.txt"));
    let found = std::iter::once(path.clone()).chain(original).find(|path| path.exists());
    found.ok_or_else(|| Skip(format!("there is no data set at {}; {ADVICE}", path.display())).into())
}

impl Sampler<'_> {
    /// Takes rows in a seeded order until there are enough, and repeats some if there are too few.
    fn pick<T>(&self, rows: &[T], prompt: impl Fn(&T) -> Result<Option<Prompt>>) -> Result<Vec<Prompt>> {
        let mut rng = self.shared_rng();
        let mut order: Vec<&T> = rows.iter().collect();
        if !self.data.disable_shuffle {
            order.shuffle(&mut rng);
        }
        let usable = order.into_iter().filter_map(|row| prompt(row).transpose());
        let mut prompts: Vec<Prompt> = usable.take(self.count).collect::<Result<_>>()?;
        ensure!(!prompts.is_empty(), "the data set has no conversation of two turns and a usable length");
        if !self.data.no_oversample {
            let repeats: Vec<_> =
                (prompts.len()..self.count).filter_map(|_| prompts.choose(&mut rng).cloned()).collect();
            prompts.extend(repeats);
        }
        Ok(prompts)
    }

    /// Keeps the conversations that vLLM keeps.
    fn sharegpt(&self, question: &str, answer: &str) -> Result<Option<Prompt>> {
        let fixed = self.data.lengths().1;
        let input = self.tokenizer.prompt_len(question)?;
        let output = fixed.map_or_else(|| self.tokenizer.prompt_len(answer), Ok)?;
        let usable =
            (4..=1024).contains(&input) && (output >= 4 || fixed.is_some()) && input + output <= 2048;
        usable.then(|| self.prompt(&self.variant.mark(), question, false, output)).transpose()
    }

    fn custom(&self, place: Place, row: &Row) -> Result<Prompt> {
        let own = word(&row.output_tokens).parse().ok().filter(|tokens| (1..=MAX_COUNT).contains(tokens));
        let output = self.data.lengths().1.or(own.map(|tokens| tokens as usize));
        let output =
            output.with_context(|| format!("{place} of the data set needs a positive `output_tokens`"))?;
        self.prompt(&self.variant.mark(), &row.prompt, true, output)
    }

    /// An instruction, the poem's opening lines as a shared prefix, and then random lines.
    fn sonnet(&self, lines: &[String]) -> Result<Vec<Prompt>> {
        let (Some(input), Some(output)) = self.data.lengths() else {
            unreachable!("sonnet has both lengths")
        };
        let lengths = lines.iter().map(|line| self.tokenizer.prompt_len(line));
        let mean = (lengths.sum::<Result<usize>>()? as f64 / lines.len() as f64).max(1.0);
        let base = self.prompt("", SONNET_INSTRUCTION, true, output)?.input_tokens;

        let lines_for = |tokens: usize| (tokens.saturating_sub(base) as f64 / mean).round() as usize;
        let opening = &lines[..lines_for(self.data.sonnet_prefix_len.min(input)).min(lines.len())];
        let mut rng = self.shared_rng();
        let mut draw = || {
            // If every line has about the same length, no redraw helps, and the poem must lose one.
            for count in (0..=lines_for(input)).rev().flat_map(|count| [count; SONNET_DRAWS]) {
                let rest = std::iter::from_fn(|| lines.choose(&mut rng));
                let poem: String = opening.iter().chain(rest).take(count).map(String::as_str).collect();
                let message = format!("{SONNET_INSTRUCTION}{poem}");
                // Judged without the mark, so that every run keeps the same draws.
                if self.prompt("", &message, true, output)?.input_tokens <= input {
                    return self.prompt(&self.variant.mark(), &message, true, output);
                }
            }
            bail!("`sonnet_input_len` must be at least the {base} tokens of the instruction")
        };
        (0..self.count).map(|_| draw()).collect()
    }

    /// A chat server applies the template itself; its tokens count all the same.
    fn prompt(&self, mark: &str, message: &str, templated: bool, output_tokens: usize) -> Result<Prompt> {
        let plain = format!("{mark}{message}");
        let full = if templated && !self.data.skip_chat_template {
            self.tokenizer.apply_template(&plain)?
        } else {
            plain.clone()
        };
        let input_tokens = self.tokenizer.prompt_len(&full)?;
        Ok(Prompt {
            text: if self.chat { plain } else { full },
            more: Vec::new(),
            input_tokens,
            output_tokens,
        })
    }
}
