//! Which answers a grammar lets through, and what it says when it cannot be built.

use std::time::Instant;

use llguidance::Matcher;
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use serde_json::{Value, json};

use super::fixtures::*;
use super::replies::parse;
use crate::chat::calls::Calls;
use crate::chat::markup::ThoughtTags::Think;
use crate::chat::markup::{CallSyntax, Thinking};
use crate::template::ToolSupport;
use crate::{Chat, Format, PromptError, Prompter, ReplyParser, Tool, ToolChoice};

pub struct Rules {
    pub prompter: Prompter,
    pub matcher: Matcher,
    pub parser: ReplyParser,
}

impl Rules {
    pub fn new(family: Family, thinking: Thinking, syntax: CallSyntax, chat: &Chat) -> Self {
        let prompter = family.prompter(TURNS);
        let support = ToolSupport { syntax, lists_tools: true, writes_calls: true, takes_system: true };
        let calls = Calls::allowed(chat, || support).unwrap();
        let matcher =
            prompter.grammars.answer(thinking, &chat.format, calls.as_ref(), None).unwrap().unwrap();
        let parser = ReplyParser::new(thinking, calls.as_ref(), chat.format == Format::Text, false);
        Self { prompter, matcher, parser }
    }

    fn of_format(format: Format) -> Self {
        Self::new(Family::SmolLm, Thinking::Never, CallSyntax::Tagged, &Chat { format, ..ask("") })
    }

    fn of_tools(thinking: Thinking, syntax: CallSyntax, tool_choice: ToolChoice, format: Format) -> Self {
        let tools = vec![weather(), Tool { parameters: None, ..tool("stop", Value::Null) }];
        Self::new(Family::SmolLm, thinking, syntax, &Chat { tools, tool_choice, format, ..ask("") })
    }

    pub fn allows(&self, answer: &str) -> bool {
        let ids = self.prompter.tokenizer().encode(answer, false, NO_LIMIT).unwrap();
        let mut matcher = self.matcher.deep_clone();
        ids.iter().all(|id| matcher.consume_token(*id).is_ok()) && matcher.is_accepting().unwrap()
    }

    #[track_caller]
    pub fn check(&self, allowed: &[&str], refused: &[&str]) {
        allowed.iter().for_each(|answer| assert!(self.allows(answer), "refused {answer:?}"));
        refused.iter().for_each(|answer| assert!(!self.allows(answer), "allowed {answer:?}"));
    }

    /// An answer of random allowed tokens.
    fn wander(&self, seed: u64) -> String {
        let (mut matcher, mut rng) = (self.matcher.deep_clone(), StdRng::seed_from_u64(seed));
        let (mut stream, mut text) = (self.prompter.tokenizer().detokenizer(), String::new());
        while !matcher.is_stopped() {
            let id = matcher.compute_mask().unwrap().iter().choose(&mut rng).unwrap();
            matcher.consume_token(id).unwrap();
            text += &stream.push(id);
        }
        text
    }
}

fn tagged(name: &str, arguments: &str) -> String {
    format!("<tool_call>\n{{\"name\": \"{name}\", \"arguments\": {arguments}}}\n</tool_call>")
}

pub fn schema(schema: Value) -> Rules {
    Rules::of_format(Format::JsonSchema(schema))
}

#[test]
fn keys_keep_their_order_in_one_layout() {
    schema(json!({"type": "object", "properties": {"z": {"type": "integer"}, "a": {"type": "null"}}})).check(
        &[r#"{"z": 1, "a": null}"#, r#"{"a": null}"#],
        &[r#"{"a": null, "z": 1}"#, r#"{ "z": 1}"#, r#"{"z":  1}"#, r#"{"z": 1, "invented": 2}"#, "{} "],
    );
    Rules::of_format(Format::JsonObject).check(&[r#"{"a": [1, {"b": "é"}]}"#], &["[]", "{\n}"]);
}

#[test]
fn an_object_stays_open_where_its_schema_needs_that() {
    let one = |key: &str| json!({"type": "object", "properties": {key: {"const": 1}}, "required": [key]});
    let both = [r#"{"a": 1, "b": 1}"#];
    schema(json!({"allOf": [one("a"), one("b")]})).check(&both, &[r#"{"a": 1}"#]);
    schema(json!({"properties": {"a": {}}, "required": ["b"]})).check(&both, &[]);
    schema(json!({"properties": {"a": {}}, "additionalProperties": true})).check(&both, &[]);
}

#[test]
fn references_unions_and_formats_hold() {
    let node = json!({"type": "object", "required": ["next"],
                      "properties": {"next": {"anyOf": [{"$ref": "#/$defs/node"}, {"type": "null"}]}}});
    schema(json!({"$defs": {"node": node}, "$ref": "#/$defs/node"}))
        .check(&[r#"{"next": {"next": null}}"#], &[r#"{"next": 1}"#]);
    let pet = |kind| json!({"type": "object", "properties": {"kind": {"const": kind}}, "required": ["kind"]});
    schema(
        json!({"$defs": {"cat": pet("cat"), "dog": pet("dog")}, "discriminator": {"propertyName": "kind"},
                  "oneOf": [{"$ref": "#/$defs/cat"}, {"$ref": "#/$defs/dog"}]}),
    )
    .check(&[r#"{"kind": "dog"}"#], &[r#"{"kind": "hen"}"#]);
    schema(json!({"type": "string", "format": "date"})).check(&["\"2024-02-29\""], &["\"2024-13-01\""]);
    schema(json!({"type": "string", "format": "password"})).check(&["\"any\""], &[]);
    schema(json!({"type": "object", "propertyNames": {"type": "string"}, "deprecated": true}))
        .check(&["{}"], &[]);
}

#[test]
fn choices_and_patterns_are_taken_literally() {
    let choices = ["a.b", "a", "x/y \"z\"\n", "é", "\\", "# &-~"];
    Rules::of_format(Format::Choice(choices.map(String::from).into())).check(&choices, &["axb", "a."]);
    Rules::of_format(Format::Regex(r"^\d{2}/(a|b)\/$".into())).check(&["12/a/"], &["12/a/ ", "١٢/a/"]);
}

#[test]
fn what_cannot_be_compiled_is_named() {
    let prompter = Family::SmolLm.prompter(TURNS);
    let within =
        |inner| Format::JsonSchema(json!({"properties": {"a": inner}, "required": ["a"], "type": "object"}));
    for (format, named) in [
        (within(json!({"type": "string", "pattern": "(["})), "pattern"),
        (within(json!({"type": "string", "pattern": r"(a)\1"})), "back-references"),
        (
            within(
                json!({"type": "array", "items": {"type": "boolean"}, "uniqueItems": true, "minItems": 3}),
            ),
            "uniqueItems",
        ),
        (within(json!({"oneOf": [{"type": "null"}, {"type": "null"}]})), "oneOf"),
        (within(json!({"$dynamicRef": "#"})), "$dynamicRef"),
        (within(json!({"type": "object", "required": true})), "required"),
        (within(json!({"$ref": "#/$defs/missing"})), "$ref"),
        (within(json!({"$ref": "https://example.invalid/schema"})), "$ref"),
        (within(json!({"type": "text"})), "type"),
        (within(json!({"type": "array", "minItems": 1_000_000})), "minItems"),
        (Format::JsonSchema(json!({"type": "integer", "minimum": 2, "maximum": 1})), "minimum"),
        (within(json!({"const": "a".repeat(300_000)})), "the limit is 262144"),
        // The size is checked before anything in the schema is looked at.
        (Format::JsonSchema(json!({"maxItems": 1e9, "enum": vec![0; 200_000]})), "the limit is 262144"),
        (Format::Choice(vec!["a".into(); 200_000]), "it takes 400000 bytes"),
        (Format::Regex("a)|(b".into()), "regex"),
        (within(json!({"type": "number", "multipleOf": 0})), "multipleOf"),
        (
            within(json!({"properties": Value::from_iter((0..2_000).map(|n| (n.to_string(), true)))})),
            "properties",
        ),
        (Format::JsonSchema(json!({"$ref": "#"})), "no answer can match"),
        (Format::Regex("((a{9999}){9999}){9}".into()), "forces too much text"),
        (Format::JsonSchema(json!({"const": "x".repeat(20_000)})), "forces too much text"),
        (Format::Choice(vec![]), "no choices"),
    ] {
        let message =
            prompter.grammar(&format, None).err().map(|error| error.to_string()).unwrap_or_default();
        assert!(
            message.contains(named) && !message.contains("x-guidance") && message.len() < 400,
            "{message}"
        );
    }
}

#[test]
fn tool_choice_is_enforced() {
    let (oslo, stop) = (tagged("weather", r#"{"city": "Oslo"}"#), tagged("stop", "{}"));
    let (both, preceded) = (format!("{oslo}\n{stop}"), format!("Let me see.\n{oslo}"));
    let wrong =
        [&*tagged("weather", "{}"), &tagged("stop", r#"{"a": 1}"#), &tagged("x", "{}"), "<tool_call>"];
    let rules = |choice| Rules::of_tools(Thinking::Never, CallSyntax::Tagged, choice, Format::Text);
    rules(ToolChoice::Auto).check(&["", "No <tool needed.", &oslo, &both, &preceded], &wrong);
    rules(ToolChoice::Required).check(&[&oslo, &both], &["No.", "", &preceded]);
    rules(ToolChoice::Named("stop".into())).check(&[&stop], &[&oslo, &format!("{stop}\n{stop}")]);
    let single = Chat { tools: vec![weather()], parallel_tool_calls: Some(false), ..ask("") };
    Rules::new(Family::Qwen, Thinking::Never, CallSyntax::Tagged, &single)
        .check(&[&oslo], &[&format!("{oslo}\n{oslo}")]);
}

#[test]
fn an_answer_is_either_a_call_or_content_in_its_format() {
    let bare = r#"{"name": "stop", "parameters": {}}"#;
    let rules = |syntax, format| Rules::of_tools(Thinking::Never, syntax, ToolChoice::Auto, format);
    rules(CallSyntax::Bare, Format::Text)
        .check(&["Use {braces}", "", bare, &format!("<|python_tag|>{bare}")], &[r#"{"name": "x"}"#]);
    let person = Format::JsonSchema(json!({"type": "object", "properties": {"name": {"type": "string"}}}));
    rules(CallSyntax::Bare, person.clone()).check(&[bare, r#"{"name": "stop"}"#, "{}"], &["No."]);
    rules(CallSyntax::Tagged, person).check(&[&tagged("stop", "{}"), r#"{"name": "<tool_call>"}"#], &["No."]);
}

#[test]
fn a_grammar_applies_only_after_the_thinking() {
    let json = |thinking| {
        Rules::new(
            Family::Qwen,
            thinking,
            CallSyntax::Tagged,
            &Chat { format: Format::JsonObject, ..ask("") },
        )
    };
    json(Thinking::Optional(Think))
        .check(&["{}", "<think>\nHm {\n</think>\n\n{}"], &["<think></think>No", "<think>{}"]);
    json(Thinking::Begun(Think)).check(&["Hm</think>{}"], &["{}"]);
    let call = tagged("stop", "{}");
    for syntax in [CallSyntax::Tagged, CallSyntax::Bare] {
        Rules::of_tools(Thinking::Optional(Think), syntax, ToolChoice::Auto, Format::Text)
            .check(&["<think><tool_call>?</think>\n\nNo.", "<think></think>", "No.", "<b>"], &["<think>Hm"]);
    }
    Rules::of_tools(Thinking::Optional(Think), CallSyntax::Tagged, ToolChoice::Auto, Format::Text)
        .check(&[&call, &format!("<think>a</think>\n\n{call}")], &["<think>a</think>\n\n<tool_call>?"]);
    Rules::of_tools(Thinking::Optional(Think), CallSyntax::Bare, ToolChoice::Auto, Format::Text).check(
        &["<think>a</think>\n\n{\"name\": \"stop\", \"parameters\": {}}"],
        &["<think>a</think>\n\n{}"],
    );
}

#[test]
fn a_tool_that_cannot_be_compiled_fails_the_request_only_if_it_is_strict() {
    let odd = tool("odd", json!({"properties": {"a": {"$ref": "#/missing"}}}));
    for tool_choice in [ToolChoice::Auto, ToolChoice::Required, ToolChoice::Named("odd".into())] {
        let mut chat = Chat { tools: vec![weather(), odd.clone()], tool_choice, ..ask("") };
        let rules = Rules::new(Family::SmolLm, Thinking::Never, CallSyntax::Tagged, &chat);
        rules.check(&[&tagged("odd", r#"{"a": [1]}"#)], &[&tagged("weather", "{}"), &tagged("odd", "1")]);
        chat.tools[1].strict = true;
        let message = rules.prompter.chat(&chat, NO_LIMIT).err().unwrap().to_string();
        assert!(message.contains("\"odd\"") && message.contains("$ref"), "{message}");
    }
}

#[test]
fn a_deadline_is_neither_blamed_on_a_grammar_nor_remembered() {
    let prompter = Family::SmolLm.prompter(TURNS);
    let outcome = |deadline| prompter.grammar(&Format::JsonObject, deadline).map(drop);
    assert_eq!(outcome(Some(Instant::now())), Err(PromptError::OutOfTime));
    assert_eq!(outcome(None), Ok(()));
    assert_eq!(outcome(Some(Instant::now())), Ok(()), "a cached grammar waits for nothing");
}

#[test]
fn whatever_the_grammar_allows_the_parser_reads_as_valid_calls() {
    let note =
        json!({"properties": {"é \"x\"": {"type": "string", "maxLength": 6}}, "required": ["é \"x\""]});
    let chat = Chat {
        tools: vec![tool("a", note), tool("a\"b", json!({}))],
        tool_choice: ToolChoice::Required,
        ..ask("")
    };
    for (family, syntax) in
        FAMILIES.into_iter().zip([CallSyntax::Tagged, CallSyntax::Bare].into_iter().cycle())
    {
        let rules = Rules::new(family, Thinking::Never, syntax, &chat);
        for text in (0..20).map(|seed| rules.wander(seed)) {
            let reply = parse(rules.parser.clone(), [text.as_str()]);
            assert!(reply.content.is_empty() && !reply.calls.is_empty(), "{text}");
            for (name, arguments) in reply.calls {
                let arguments: Value = serde_json::from_str(&arguments).unwrap();
                assert_eq!(arguments["é \"x\""].is_string(), name == "a", "{text}");
            }
        }
    }
}

#[test]
fn keys_are_forced() {
    let mut rules =
        schema(json!({"type": "object", "properties": {"name": {"type": "null"}}, "required": ["name"]}));
    assert_eq!(rules.prompter.tokenizer().decode(&rules.matcher.compute_ff_tokens()), r#"{"name": null}"#);
}

#[test]
fn a_long_chain_of_references_does_not_overflow_the_stack() {
    let link = |n: u32| (n.to_string(), json!({"$ref": format!("#/$defs/{}", n + 1)}));
    let links = Value::from_iter((0..8_000).map(link).chain([("8000".into(), json!({"const": 1}))]));
    schema(json!({"$defs": links, "$ref": "#/$defs/0"})).check(&["1"], &["2"]);
}

#[test]
fn the_bounds_of_64_bit_numbers_are_taken() {
    schema(json!({"type": "integer", "minimum": i64::MIN, "maximum": u64::MAX})).check(&["-5"], &["0.5"]);
    schema(json!({"type": "number", "minimum": f64::MIN, "maximum": f64::MAX})).check(&["0.5"], &[]);
}

#[test]
fn a_model_that_was_only_taught_to_call_makes_one_call_unless_asked_for_more() {
    let prompter = Family::SmolLm.prompter(TURNS);
    let at_most = |parallel_tool_calls| {
        let chat = Chat { tools: vec![weather()], parallel_tool_calls, ..ask("") };
        Calls::allowed(&chat, || ToolSupport::probe(prompter.template.as_ref().unwrap()))
            .unwrap()
            .unwrap()
            .at_most
    };
    assert_eq!([None, Some(true)].map(at_most), [1, 32]);
}

#[test]
fn the_most_optional_properties_can_be_followed() {
    let properties = Value::from_iter((0..2_000).map(|n| (format!("k{n}"), json!({"type": "string"}))));
    let mut rules = schema(json!({"type": "object", "properties": properties}));
    for id in rules.prompter.tokenizer().encode(r#"{"k1": "a", "k1999": "b"}"#, false, NO_LIMIT).unwrap() {
        assert!(rules.matcher.compute_mask().unwrap().is_allowed(id));
        rules.matcher.consume_token(id).unwrap();
    }
}

#[test]
fn what_libraries_write_for_ordinary_types_is_taken() {
    schema(json!({"anyOf": [{"not": {}}, {"const": 1}]})).check(&["1"], &["2"]);
    schema(json!({"properties": {"a": {"const": 1}}})).check(&[r#"{"a": 1}"#], &["\"a\""]);
    let keys = json!({"enum": ["a", "b"]});
    schema(json!({"type": "object", "propertyNames": keys, "additionalProperties": {"const": 1}}))
        .check(&[r#"{"b": 1}"#], &[r#"{"c": 1}"#, r#"{"a": 2}"#]);
    schema(json!({"type": "integer", "minimum": 1e16, "maximum": 1e18}))
        .check(&["20000000000000000"], &["1"]);
    let tools = vec![tool("stop", json!({"type": "object", "properties": {}, "required": []}))];
    Rules::new(Family::SmolLm, Thinking::Never, CallSyntax::Tagged, &Chat { tools, ..ask("") })
        .check(&[&tagged("stop", "{}")], &[&tagged("stop", r#"{"a": 1}"#)]);
}
