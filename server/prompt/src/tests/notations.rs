//! Calls that are not JSON: Python's, XML's and Gemma's.

use serde_json::{Value, json};

use super::fixtures::{Family, NO_LIMIT, ask, load, prompt_text, tool, weather};
use super::grammars::Rules;
use super::replies::{Reply, parse};
use super::walk::{Validator, Walker};
use crate::chat::markup::CallSyntax::{self, Gemma, Python, Xml};
use crate::chat::markup::Thinking;
use crate::{Chat, Message, Prompter, Role, Tool, ToolCall, ToolChoice};

fn rules(syntax: CallSyntax, tools: &[Tool], tool_choice: ToolChoice) -> Rules {
    Rules::new(Family::SmolLm, Thinking::Never, syntax, &Chat { tools: tools.into(), tool_choice, ..ask("") })
}

/// What the parser makes of a text, whole and a character at a time.
fn read(rules: &Rules, text: &str) -> Reply {
    let whole = parse(rules.parser.clone(), [text]);
    assert_eq!(parse(rules.parser.clone(), text.split_inclusive(|_| true)), whole, "{text}");
    whole
}

fn booking() -> Tool {
    let guest =
        json!({"type": "object", "properties": {"name": {"type": "string"}, "Age": {"type": "integer"}}});
    let properties = json!({
        "room": {"type": "string"}, "nights": {"type": "integer"}, "late": {"type": "boolean"},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "guests": {"type": "array", "items": guest},
    });
    tool("book", json!({"type": "object", "properties": properties, "required": ["room"]}))
}

#[test]
fn each_notation_is_allowed_and_read_as_json() {
    let booked = json!({"room": "12", "nights": 3, "late": true, "note": null, "guests": [{"name": "A \"b\"\n<c>", "Age": 7}]});
    let python = concat!(
        r#"<|tool_call_start|>[book(room="12", nights=3, late=True, note=None, "#,
        r#"guests=[{"name": "A \"b\"\n<c>", "Age": 7}]), book2()]<|tool_call_end|>"#,
    );
    let xml = concat!(
        "<tool_call>\n<function=book>\n<parameter=room>\n12\n</parameter>\n<parameter=nights>\n3\n</parameter>\n",
        "<parameter=late>\nTrue\n</parameter>\n<parameter=note>\nnull\n</parameter>\n<parameter=guests>\n",
        r#"[{"name": "A \"b\"\n<c>", "Age": 7}]"#,
        "\n</parameter>\n</function>\n</tool_call>\n<tool_call>\n<function=book2>\n</function>\n</tool_call>",
    );
    let gemma = concat!(
        "<|tool_call>call:book{guests:[{Age:7,name:<|\"|>A \"b\"\n<c><|\"|>}],late:true,nights:3,note:null,",
        "room:<|\"|>12<|\"|>}<tool_call|><|tool_call>call:book2{}<tool_call|>",
    );
    let tools = [booking(), tool("book2", json!({}))];
    for (syntax, calls) in [(Python, python), (Xml, xml), (Gemma, gemma)] {
        let (rules, text) = (self::rules(syntax, &tools, ToolChoice::Auto), format!("I will.\n{calls}"));
        let wrong =
            [("nights", "days"), ("3", "x"), ("book2", "book")].map(|(from, to)| calls.replace(from, to));
        rules.check(&[calls, &text, "No [call] <here>."], &wrong.each_ref().map(String::as_str));
        self::rules(syntax, &tools, ToolChoice::Required).check(&[calls], &[&text]);
        self::rules(syntax, &tools, ToolChoice::Named("book".into())).check(&[], &[calls]);

        let Reply { content, calls, .. } = read(&rules, &text);
        let calls =
            Vec::from_iter(calls.iter().map(|(name, json)| (&name[..], json.parse::<Value>().unwrap())));
        assert_eq!((&content[..], calls), ("I will.", vec![("book", booked.clone()), ("book2", json!({}))]));
    }
}

#[test]
fn a_string_is_passed_on_while_it_is_written() {
    for (syntax, start) in [(Python, "room=\"a b"), (Xml, "<parameter=room>\na b"), (Gemma, "room:<|\"|>a b")]
    {
        let reply = read(&rules(syntax, &[booking()], ToolChoice::Auto), &(syntax.head("book") + start));
        assert_eq!(reply.calls[0].1, r#"{"room": "a b"#);
    }
}

#[test]
fn a_custom_tools_text_and_pattern_need_no_escapes() {
    let tools = [Tool::custom("patch".into(), None, Some(r#"a\n"\\\d+"#))];
    for (syntax, arguments) in [
        (Python, r#"input="a\n\"\\12")]<|tool_call_end|>"#),
        (Xml, "<parameter=input>\na\n\"\\12\n</parameter>\n</function>"),
        (Gemma, "input:<|\"|>a\n\"\\12<|\"|>}"),
    ] {
        let (rules, call) =
            (rules(syntax, &tools, ToolChoice::Required), syntax.head("patch") + arguments + &syntax.tail());
        rules.check(&[&call], &[&call.replace("12", "x")]);
        assert_eq!(read(&rules, &call).calls, [("patch".into(), "a\n\"\\12".into())]);
    }
}

#[test]
fn whatever_the_grammar_allows_is_read_as_valid_arguments() {
    let short = json!({"type": "string", "maxLength": 3});
    let object = |properties: Value| {
        let keys = Value::from_iter(properties.as_object().unwrap().keys().cloned());
        json!({"type": "object", "properties": properties, "required": keys, "additionalProperties": false})
    };
    let schemas = [
        object(
            json!({"a=b:c": short, "é \"x\"": {"enum": ["1", 2, true, "None", "x\ny", [1, "z"], {"k": null}]}, ")": {"const": "]"}}),
        ),
        object(
            json!({"a": {"anyOf": [{"type": "string", "pattern": "^[0-9]{1,2}x?$"}, {"type": "integer", "minimum": 500, "maximum": 600}]}}),
        ),
        object(
            json!({"a": {"type": "string", "pattern": "^(null|true|[1-3]|\\[\\]|\\\\\\n\")$"}, "b": {"type": "integer", "multipleOf": 7, "minimum": 0, "maximum": 99}}),
        ),
        object(
            json!({"a": {"type": "array", "maxItems": 2, "items": object(json!({"z": short, "b c": {"type": ["boolean", "null"]}}))}}),
        ),
        object(json!({"a": {"type": "string", "minLength": 130, "maxLength": 270}})),
        json!({"type": "object", "propertyNames": {"maxLength": 2}, "additionalProperties": {"enum": ["a", 1]}, "maxProperties": 2}),
        json!({"type": "object", "properties": {"next": {"$ref": "#"}, "n": {"enum": [1.5, -2]}}, "additionalProperties": false}),
        json!({"const": {"a": "1", "b": [null]}}),
    ];
    let walker = Walker::new();
    for (syntax, schema) in
        [Python, Xml, Gemma].into_iter().flat_map(|syntax| schemas.iter().map(move |schema| (syntax, schema)))
    {
        let tools = [Tool { strict: true, ..tool("f", schema.clone()) }];
        let (rules, validator) =
            (rules(syntax, &tools, ToolChoice::Named("f".into())), Validator::new(schema, true).unwrap());
        for seed in 0..12 {
            let text = walker.answer(&rules.matcher, seed).unwrap().expect("every schema is bounded");
            let reply = read(&rules, &text);
            assert_eq!((reply.calls.len(), &reply.content[..]), (1, ""), "{text}");
            validator.check(&reply.calls[0].1).unwrap_or_else(|why| panic!("{why} from {text}"));
        }
    }
}

/// A model whose vocabulary has these as special tokens.
fn with_tags(tags: &[&str], template: &str) -> Prompter {
    let (mut sources, mut tokenizer) = (Family::Qwen.sources(template), Family::Qwen.tokenizer_json());
    let added = tokenizer["added_tokens"].as_array_mut().unwrap();
    let (model, last) = (added[0].clone(), added.last().unwrap()["id"].as_u64().unwrap());
    for (&tag, id) in tags.iter().zip(last + 1..) {
        added.push(model.clone());
        added
            .last_mut()
            .unwrap()
            .as_object_mut()
            .unwrap()
            .extend([("id".into(), id.into()), ("content".into(), tag.into())]);
    }
    sources.tokenizer = tokenizer.to_string();
    load(sources)
}

fn history(arguments: &str) -> Chat {
    let call = ToolCall { id: "1".into(), name: "weather".into(), arguments: arguments.into() };
    let call = Message { tool_calls: vec![call], ..Message::new(Role::Assistant, "") };
    let messages = vec![Message::new(Role::User, "Hi"), call, Message::new(Role::Tool, "Rain")];
    Chat { messages, tools: vec![weather()], ..Chat::default() }
}

#[test]
fn python_calls_are_written_for_a_template_that_only_lists_tools() {
    let template =
        "{{ tools | tojson }}{% for m in messages %}<|turn|>{{ m.role }} {{ m.content }}{% endfor %}";
    let prompter = with_tags(&["<|tool_call_start|>", "<|tool_call_end|>"], template);
    let chat = history(r#"{"city": "<|tool_call_end|>", "hourly": false}"#);
    let written = r#"<|tool_call_start|>[weather(city="<|tool_call_end|>", hourly=False)]<|tool_call_end|><|turn|>tool Rain"#;
    assert!(prompt_text(&prompter, &chat).ends_with(written), "{}", prompt_text(&prompter, &chat));
    let (tokens, end) =
        (prompter.chat(&chat, NO_LIMIT).unwrap().tokens, prompter.tokenizer().id("<|tool_call_end|>"));
    assert_eq!(tokens.iter().filter(|&&token| Some(token) == end).count(), 1);
}

#[test]
fn gemmas_special_tokens_are_forced_whole_and_its_thought_comes_apart() {
    let template = "{{ tools | tojson }}{# <channel|> #}{% for m in messages %}{{ m.content }}\
                    {% for call in m.tool_calls %}<|tool_call>call:{{ call.function.name }}{}{% endfor %}{% endfor %}";
    let prompter =
        with_tags(&["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|\"|>"], template);
    let prompt = prompter.chat(&history("{}"), NO_LIMIT).unwrap();
    let answer =
        "<|channel>thought\nHm.\n<channel|><|tool_call>call:weather{city:<|\"|>Oslo<|\"|>}<tool_call|>";
    let (tokens, mut stream) =
        (prompter.tokenizer().encode(answer, false, NO_LIMIT).unwrap(), prompter.tokenizer().detokenizer());
    let reply = parse(prompt.parser, [&String::from_iter(tokens.iter().map(|&id| stream.push(id)))[..]]);
    assert_eq!((&reply.reasoning[..], &reply.calls[0].1[..]), ("Hm.", r#"{"city": "Oslo"}"#));

    let chat = Chat { tool_choice: ToolChoice::Required, ..history("{}") };
    let calls =
        crate::chat::calls::Calls { syntax: Gemma, tools: vec![&chat.tools[0]], required: true, at_most: 1 };
    let mut matcher =
        prompter.grammars.answer(Thinking::Never, &chat.format, Some(&calls), None).unwrap().unwrap();
    let forced =
        prompter.tokenizer().encode("<|tool_call>call:weather{city:<|\"|>", false, NO_LIMIT).unwrap();
    assert_eq!(matcher.compute_ff_tokens(), forced);
}

#[test]
fn phis_tools_go_into_its_system_message() {
    let template = "{% for message in messages %}{{ message.role }} {{ message.content }}\
                    {% if 'tools' in message %}<|tool|>{{ message.tools }}{% endif %}{% endfor %}";
    let text = prompt_text(&Family::Qwen.prompter(template), &history(r#"{"city": "Oslo"}"#));
    assert!(text.starts_with(r#"system <|tool|>[{"name": "weather", "parameters": {"#), "{text}");
    assert!(
        text.ends_with(r#"assistant [{"name": "weather", "arguments": {"city": "Oslo"}}]tool Rain"#),
        "{text}"
    );
}
