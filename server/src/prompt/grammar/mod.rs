//! Compiles the shape that an answer must have into a grammar that the engine follows.

mod lark;
mod schema;
mod vocabulary;

use std::{
    num::NonZero,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
};

use llguidance::{Matcher, ParserFactory, api::TopLevelGrammar, toktrie::TokEnv};
use lru::LruCache;

use self::{lark::Answer, vocabulary::GrammarVocabulary};
use super::{Format, Part, PromptError, Tokenizer, Tool, reply::Thinking, tools::Calls};

/// Of all the schemas, choices and patterns in one request.
const MAX_GRAMMAR_BYTES: usize = 256 * 1024;
const CACHED_GRAMMARS: NonZero<usize> = NonZero::new(32).unwrap();
/// Llama 3 may write this special token before a call.
const CALL_TOKEN: &str = "<|python_tag|>";
/// Of each line of a complaint, which may quote a long pattern.
const MAX_LINE_BYTES: usize = 240;
/// Words in the compiler's complaints, and the keyword that each is about.
const KEYWORDS: [(&str, &str); 6] = [
    ("coerce_one_of", "oneOf"),
    ("regex parse error", "pattern"),
    ("Regex is empty", "pattern"),
    ("if regex is empty", "pattern"),
    ("Pointer '", "$ref"),
    ("Resource '", "$ref"),
];

pub(super) struct Grammars {
    tokenizer: Tokenizer,
    end_tokens: Vec<u32>,
    /// Indexes the whole vocabulary, so the first request that needs a grammar builds it.
    factory: OnceLock<Result<ParserFactory, String>>,
    /// By the grammar's text. Failures are kept too, since clients retry.
    cache: Mutex<LruCache<String, Result<Arc<Mutex<Matcher>>, String>>>,
}

impl Grammars {
    pub fn new(tokenizer: Tokenizer, end_tokens: Vec<u32>) -> Self {
        Self { tokenizer, end_tokens, factory: OnceLock::new(), cache: LruCache::new(CACHED_GRAMMARS).into() }
    }

    /// The grammar of an answer, unless it is free text.
    pub fn answer(
        &self,
        thinking: Thinking,
        format: &Format,
        calls: Option<&Calls>,
    ) -> Result<Option<Matcher>, PromptError> {
        let bad_format = |why| Part::Format.invalid(format!("{} cannot be compiled: {why}", subject(format)));
        let content = lark::content(format).map_err(bad_format)?;
        let answer = Answer { thinking, content: content.as_deref(), calls: None, call_token: None };
        let without_calls = content.as_ref().map(|_| self.compile(answer.grammar()).map_err(bad_format));
        let without_calls = without_calls.transpose()?;
        calls.map_or(Ok(without_calls), |calls| self.with_calls(answer, calls).map(Some))
    }

    fn with_calls(&self, answer: Answer, calls: &Calls) -> Result<Matcher, PromptError> {
        let compile = |arguments: &[String]| {
            let call_token = self.tokenizer.id(CALL_TOKEN);
            self.compile(Answer { calls: Some((calls, arguments)), call_token, ..answer }.grammar())
        };
        let rules = calls.tools.iter().map(|tool| lark::arguments(tool.parameters.as_ref()));
        if let Ok(grammar) = rules.collect::<Result<Vec<_>, _>>().and_then(|rules| compile(&rules)) {
            return Ok(grammar);
        }
        let rules = calls.tools.iter().map(|tool| self.checked_arguments(tool, calls.required));
        compile(&rules.collect::<Result<Vec<_>, _>>()?)
            .map_err(|why| Part::Tools.invalid(format!("the tools cannot be compiled: {why}")))
    }

    /// Compiles one tool alone, to name the one at fault. Agents offer many tools that they did not write,
    /// so one that the model is free to ignore may take any object rather than fail the request.
    fn checked_arguments(&self, tool: &Tool, enforced: bool) -> Result<String, PromptError> {
        let rule = lark::arguments(tool.parameters.as_ref())
            .and_then(|rule| self.build(&format!("start: {rule}\n")).map(|_| rule));
        rule.or_else(|why| if enforced { Err(why) } else { lark::any_object() }).map_err(|why| {
            Part::Tools.invalid(format!("the parameters of {:?} cannot be compiled: {why}", tool.name))
        })
    }

    fn compile(&self, lark: String) -> Result<Matcher, String> {
        let cached = lock(&self.cache).get(&lark).cloned();
        let compiled = cached.unwrap_or_else(|| {
            let compiled = self.build(&lark).map(|grammar| Arc::new(Mutex::new(grammar)));
            if lark.len() <= MAX_GRAMMAR_BYTES {
                lock(&self.cache).put(lark, compiled.clone());
            }
            compiled
        })?;
        Ok(lock(&compiled).deep_clone())
    }

    fn build(&self, lark: &str) -> Result<Matcher, String> {
        if lark.len() > MAX_GRAMMAR_BYTES {
            return Err(format!("it takes {} bytes, and the limit is {MAX_GRAMMAR_BYTES}", lark.len()));
        }
        let factory = self.factory.get_or_init(|| self.build_factory()).as_ref().map_err(String::clone)?;
        let parser = factory.create_parser(TopLevelGrammar::from_lark(lark.into()));
        let mut matcher = Matcher::new(Ok(parser.map_err(|error| explain(&error.to_string()))?));
        // A grammar that allows nothing, or is too costly to follow, fails here and not in mid-stream.
        matcher.compute_mask().map_err(|error| explain(&error.to_string()))?;
        Ok(matcher)
    }

    fn build_factory(&self) -> Result<ParserFactory, String> {
        let vocabulary: TokEnv = Arc::new(GrammarVocabulary::new(&self.tokenizer, &self.end_tokens)?);
        let mut factory = ParserFactory::new_simple(&vocabulary).map_err(|error| error.to_string())?;
        factory.quiet().limits_mut().verbose_errors = false;
        Ok(factory)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn subject(format: &Format) -> &'static str {
    match format {
        Format::Choice(_) => "the list of choices",
        Format::Regex(_) => "the regex",
        _ => "the schema",
    }
}

/// The compiler's complaint, without its quotation of our grammar, which the caller has never seen.
fn explain(error: &str) -> String {
    let is_quotation = |line: &&str| line.split_once(" | ").is_some_and(|(at, _)| at.parse::<u32>().is_ok());
    let lines = error.lines().map(str::trim).take_while(|line| !is_quotation(line));
    let lines = lines.filter(|line| line.contains(|character| character != '^'));
    let text = Vec::from_iter(lines.map(|line| &line[..line.floor_char_boundary(MAX_LINE_BYTES)])).join(" ");
    let Some((_, complaint)) = text.split_once("failed to compile JSON schema: ") else {
        let located = text.strip_prefix("at ").and_then(|text| text.split_once("): "));
        return located.map_or(&*text, |(_, complaint)| complaint).to_owned();
    };
    match KEYWORDS.iter().find(|(sign, _)| complaint.contains(sign)) {
        Some((_, "oneOf")) => "`oneOf` needs branches that cannot both match: use `anyOf`".into(),
        Some((_, keyword)) => format!("`{keyword}`: {complaint}"),
        None => complaint.to_owned(),
    }
}
