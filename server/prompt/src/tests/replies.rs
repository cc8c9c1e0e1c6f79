//! The reply parser, on answers cut in every way.

use proptest::prelude::*;
use proptest::sample::select;

use super::fixtures::*;
use super::seeded;
use crate::chat::calls::Calls;
use crate::chat::markup::ThoughtTags::Think;
use crate::chat::markup::{CallSyntax, Thinking};
use crate::template::Dumps;
use crate::{Chat, Ending, Piece, ReplyParser, Tool, ToolChoice};

const OSLO: &str = "<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"Oslo\"}}\n</tool_call>";

const NOTE: &str = "<tool_call>\n{\"name\": \"note\", \"arguments\": {\"input\": \"";

#[derive(Debug, Default, PartialEq)]
pub struct Reply {
    pub reasoning: String,
    pub content: String,
    pub calls: Vec<(String, String)>,
}

pub fn parse<'a>(mut parser: ReplyParser, chunks: impl IntoIterator<Item = &'a str>) -> Reply {
    let mut pieces: Vec<Piece> = chunks.into_iter().flat_map(|chunk| parser.push(chunk)).collect();
    pieces.extend(parser.finish());
    let mut reply = Reply::default();
    for piece in pieces {
        match piece {
            Piece::Reasoning(text) => reply.reasoning += &text,
            Piece::Content(text) => reply.content += &text,
            Piece::Call { index, name, .. } => reply.calls.insert(index, (name, String::new())),
            Piece::Arguments { index, text, .. } => reply.calls[index].1 += &text,
        }
    }
    reply
}

fn parser(thinking: Thinking, syntax: CallSyntax, free_text: bool) -> ReplyParser {
    let (tool, note) = (weather(), Tool::custom("note".into(), None, None));
    let calls = Calls { syntax, tools: vec![&tool, &note], required: false, at_most: 2 };
    ReplyParser::new(thinking, Some(&calls), free_text, false)
}

fn reply(reasoning: &str, content: &str, arguments: &[&str]) -> Reply {
    let calls = arguments.iter().map(|text| ("weather".to_owned(), text.to_string())).collect();
    Reply { reasoning: reasoning.into(), content: content.into(), calls }
}

#[test]
fn reasoning_content_and_calls_come_apart() {
    let oslo = r#"{"city": "Oslo"}"#;
    let tricky = r#"{"city": "}\"</tool_call>\\", "at": {}}"#;
    for (text, expected) in [
        ("<think>\nHm.\n</think>\n\nYes.\n".into(), reply("Hm.", "Yes.\n", &[])),
        ("No <think> here".into(), reply("", "No <think> here", &[])),
        ("<think>cut sh</thi".into(), reply("cut sh</thi", "", &[])),
        (format!("<think>{OSLO}</think>Ok"), reply(OSLO, "Ok", &[])),
        (format!("I will look.\n{OSLO}\n{OSLO}"), reply("", "I will look.", &[oslo, oslo])),
        (OSLO.replace(oslo, tricky), reply("", "", &[tricky])),
        (OSLO[..OSLO.find("slo").unwrap()].into(), reply("", "", &[r#"{"city": "O"#])),
        ("a < b <tool_ca".into(), reply("", "a < b <tool_ca", &[])),
    ] {
        assert_eq!(
            parse(parser(Thinking::Optional(Think), CallSyntax::Tagged, true), [text.as_str()]),
            expected
        );
    }
}

#[test]
fn a_bare_call_is_one_only_at_the_start() {
    let call = r#"{"name": "weather", "parameters": {}}"#;
    let bare = |text: &str| parse(parser(Thinking::Never, CallSyntax::Bare, true), [text]);
    assert_eq!(bare(call), reply("", "", &["{}"]));
    assert_eq!(bare(&format!("Say {call}")).content, format!("Say {call}"));
    assert_eq!(bare(r#"{"name": "Ada"}"#).content, r#"{"name": "Ada"}"#);
}

#[test]
fn content_is_not_held_back_without_need() {
    let mut parser = parser(Thinking::Optional(Think), CallSyntax::Tagged, true);
    assert_eq!(parser.push("Hi"), [Piece::Content("Hi".into())]);
    assert_eq!(ReplyParser::default().push("\n<think>"), [Piece::Content("\n<think>".into())]);
}

#[test]
fn the_prompt_decides_whether_the_answer_starts_in_thought() {
    let split = |suffix: &str, chat: Chat, text| {
        let prompter = Family::Qwen.prompter(&format!("{TURNS}{suffix}"));
        parse(prompter.chat(&chat, NO_LIMIT).unwrap().parser, [text])
    };
    assert_eq!(split("{# </think> #}", ask(""), "<think>a</think>b"), reply("a", "b", &[]));
    assert_eq!(split("<think>\n\n", ask(""), "a</think>b"), reply("a", "b", &[]));
    assert_eq!(split("<think></think>", ask(""), "<think>a"), reply("", "<think>a", &[]));
    assert_eq!(split("", ask("<think>"), "<think>a"), reply("", "<think>a", &[]));
    let begun = Chat { ending: Ending::Continue, ..ask("<think>So") };
    assert_eq!(split("{# </think> #}", begun, "a</think>b"), reply("a", "b", &[]));
}

#[test]
fn a_thinking_models_second_closing_tag_is_no_content() {
    let split = |suffix: &str, text: &str| {
        let prompter = Family::Qwen.prompter(&format!("{TURNS}{suffix}"));
        parse(prompter.chat(&ask(""), NO_LIMIT).unwrap().parser, text.split_inclusive(|_| true))
    };
    assert_eq!(split("<think>", "a\n</think>\n\n</think>\n\nb"), reply("a", "b", &[]));
    assert_eq!(split("<think>", "a</think>b\n</think>c </th"), reply("a", "b\nc </th", &[]));
    assert_eq!(split("{# </think> #}", "a</think>"), reply("", "a</think>", &[]));
}

#[test]
fn the_space_that_a_tokenizer_adds_is_no_part_of_the_answer() {
    let parser = |family: Family| family.prompter(TURNS).chat(&ask(""), NO_LIMIT).unwrap().parser;
    assert_eq!(parse(parser(Family::Llama2), [" Hi", " all"]).content, "Hi all");
    assert_eq!(parse(parser(Family::Gemma), [" Hi"]).content, " Hi");
}

proptest! {
    #![proptest_config(seeded(2_000))]

    #[test]
    fn a_custom_tool_gets_the_text_itself(input in r#"[a"\\{}/\n\x01é🕯]{0,12}"#, ensure_ascii: bool) {
        let quoted = Dumps { ensure_ascii, ..Dumps::default() }.text(&input.as_str().into());
        let text = format!("{NOTE}{}}}}}\n</tool_call>\n{OSLO}", &quoted[1..]);
        let parser = parser(Thinking::Never, CallSyntax::Tagged, true);
        let calls = [("note".into(), input), ("weather".into(), r#"{"city": "Oslo"}"#.into())];
        prop_assert_eq!(parse(parser, text.split_inclusive(|_| true)), Reply { calls: calls.into(), ..Reply::default() });
    }

    #[test]
    fn the_cuts_do_not_matter(
        parts in prop::collection::vec(select(vec![
            "<think>", "</think>", "<tool_call>", OSLO, &OSLO[..50],
            "{\"name\": \"weather\", \"parameters\": {",
            NOTE, r"\ud83d", r"\udd6f", "u", "\n", "é", "<", "{", "}", "\"", "\\", "a",
        ]), 0..10),
        thinking in select(vec![Thinking::Never, Thinking::Optional(Think), Thinking::Begun(Think)]),
        syntax in select(vec![CallSyntax::Tagged, CallSyntax::Bare, CallSyntax::Listed]),
        free_text: bool,
    ) {
        let (text, parser) = (parts.concat(), parser(thinking, syntax, free_text));
        let whole = parse(parser.clone(), [text.as_str()]);
        prop_assert_eq!(&parse(parser.clone(), parts), &whole);
        prop_assert_eq!(&parse(parser, text.split_inclusive(|_| true)), &whole);
    }
}

#[test]
fn a_required_call_that_is_cut_before_its_name_leaves_no_content() {
    let chat = Chat { tools: vec![weather()], tool_choice: ToolChoice::Required, ..ask("") };
    let parser = Family::Qwen.prompter(TURNS).chat(&chat, NO_LIMIT).unwrap().parser;
    assert_eq!(parse(parser, [&OSLO[..20]]), Reply::default());
}
