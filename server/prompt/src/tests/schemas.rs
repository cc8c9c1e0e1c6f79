//! A narrower schema must still allow the answers that its author had in mind.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use super::fixtures::{Family, ask, tool};
use super::grammars::{Rules, schema};
use super::walk::Walker;
use crate::chat::markup::ThoughtTags::Think;
use crate::chat::markup::{CallSyntax, Thinking};
use crate::{Chat, Format, GrammarMemory};

fn record(properties: Value) -> Value {
    let required = Vec::from_iter(properties.as_object().unwrap().keys());
    json!({"type": "object", "properties": properties, "required": required})
}

fn optional(keys: &[&str], more: Value) -> Value {
    let mut schema = json!({"type": "object", "properties": Value::from_iter(keys.iter().map(|key| (*key, json!({"type": "integer"}))))});
    schema.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    schema
}

#[track_caller]
fn strings(rules: Value, allowed: &[&str], refused: &[&str]) {
    let quoted = |texts: &[&str]| Vec::from_iter(texts.iter().map(|text| json!(text).to_string()));
    let (allowed, refused) = (quoted(allowed), quoted(refused));
    schema(rules).check(
        &Vec::from_iter(allowed.iter().map(String::as_str)),
        &Vec::from_iter(refused.iter().map(String::as_str)),
    );
}

#[test]
fn an_answer_fits_only_one_branch_of_a_one_of() {
    let flag = json!({"type": "boolean"});
    schema(json!({"oneOf": [record(json!({"a": flag, "b": flag})), record(json!({"a": flag}))]}))
        .check(&[r#"{"a": true}"#], &[r#"{"a": true, "b": true}"#]);
    schema(json!({"oneOf": [{"type": "number"}, {"type": "integer"}]})).check(&["0.5"], &["1", "1.0"]);
    schema(json!({"oneOf": [{"minimum": 2, "type": "integer"}, {"maximum": 4, "type": "integer"}]}))
        .check(&["1", "5"], &["2", "4"]);
    strings(json!({"oneOf": [{"enum": ["a", "b"]}, {"enum": ["b", "c"]}]}), &["a", "c"], &["b"]);
    strings(
        json!({"type": "string", "oneOf": [{"pattern": "^a"}, {"pattern": "z$"}]}),
        &["ab", "yz"],
        &["az", "m"],
    );
    let list = |kind| json!({"type": "array", "items": {"type": kind}});
    schema(json!({"oneOf": [list("string"), list("null")]})).check(&[r#"["a", "b"]"#, "[null]"], &["[]"]);
}

#[test]
fn a_one_of_may_say_only_which_keys_are_required() {
    schema(optional(&["r", "w", "h"], json!({"oneOf": [{"required": ["r"]}, {"required": ["w", "h"]}]})))
        .check(
            &[r#"{"r": 1}"#, r#"{"w": 1, "h": 2}"#, r#"{"r": 1, "h": 2}"#],
            &["{}", r#"{"w": 1}"#, r#"{"r": 1, "w": 1, "h": 2}"#],
        );
}

#[test]
fn a_tagged_union_may_be_recursive_and_wide() {
    let branches = json!({"oneOf": [{"$ref": "#/$defs/leaf"}, {"$ref": "#/$defs/not"}]});
    let definitions = json!({"leaf": record(json!({"op": {"const": "leaf"}})), "not": record(json!({"op": {"const": "not"}, "arg": branches}))});
    schema(json!({"$ref": "#/$defs/not", "$defs": definitions})).check(
        &[r#"{"op": "not", "arg": {"op": "not", "arg": {"op": "leaf"}}}"#],
        &[r#"{"op": "not", "arg": {}}"#],
    );
    let many =
        Vec::from_iter((0..150).map(|tag| record(json!({"op": {"const": tag}, "x": {"type": "null"}}))));
    schema(json!({"oneOf": many})).check(&[r#"{"op": 0, "x": null}"#, r#"{"op": 149, "x": null}"#], &[]);
}

#[test]
fn a_tag_with_a_default_is_written() {
    let pet = |kind, skill: &str| json!({"properties": {"kind": {"const": kind, "default": kind}, skill: {"const": 1}}, "required": [skill]});
    let pets = json!([pet("cat", "naps"), pet("dog", "barks")]);
    for union in [
        json!({"oneOf": pets, "discriminator": {"propertyName": "kind"}}),
        json!({"oneOf": pets}),
        json!({"anyOf": pets}),
    ] {
        schema(union)
            .check(&[r#"{"kind": "cat", "naps": 1}"#, r#"{"kind": "dog", "barks": 1}"#], &[r#"{"naps": 1}"#]);
    }
}

#[test]
fn keys_follow_their_own_schema() {
    let map = |names| {
        schema(
            json!({"propertyNames": names, "additionalProperties": {"const": 1}, "$defs": {"k": {"enum": ["r", "g"]}}}),
        )
    };
    map(json!({"$ref": "#/$defs/k"}))
        .check(&["{}", r#"{"r": 1, "g": 1}"#], &[r#"{"b": 1}"#, r#"{"r": 1, "r": 1}"#]);
    map(json!({"pattern": r"^\d+$", "maxLength": 2}))
        .check(&[r#"{"12": 1, "3": 1}"#], &[r#"{"123": 1}"#, r#"{"١": 1}"#]);
    schema(json!({"patternProperties": {"^a": {"minimum": 2}, "z$": {"maximum": 4}}}))
        .check(&[r#"{"ab": 9, "yz": 0, "az": 3}"#], &[r#"{"az": 9}"#, r#"{"az": 0}"#]);
}

#[test]
fn patterns_are_javascript() {
    let cases: [(&str, &[&str], &[&str]); 22] = [
        (r"^[^[\]]{1,9}$", &["a\""], &["[", "]"]),
        ("^[a-z[]+$", &["a["], &["]"]),
        ("^[^]$|^a[]", &["\n"], &["ab"]),
        (r"^[^\0]\cJ\u00e9\x41\uD83D\uDE00\u{1F600}$", &["a\néA😀😀"], &[]),
        (r"^\d\w[\D][^\W]$", &["1_éa"], &["١_aa", "1éaa", "1_aé"]),
        (r"^\s\S.$", &["\u{FEFF}\u{85}é"], &["\u{85}aa", " a\r", " a\u{2028}"]),
        (r"^[\w-.]+[a&&b][+--]\-\/\e$", &["a-.&,-/e"], &[]),
        ("^a{,2}}]{x$", &["a{,2}}]{x"], &["aa"]),
        ("a$|^b", &["xa", "bx"], &["ax", "xb"]),
        ("^(a(,|$))+$", &["a", "a,a,a"], &["aa"]),
        (r"^(?=.*\d)(?=.*[A-Z]).{3,}$", &["a1B"], &["abC", "1B"]),
        (r"^(?!\.)(?!.*\.\.)[a-z.]+$", &["a.b"], &[".a", "a..b"]),
        (r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$", &["-1.5", ".5"], &["", "-."]),
        ("^((?!no).)*$", &["", "on n"], &["snow"]),
        ("^[a-z-]+(?<!-)$", &["a-b"], &["a-"]),
        (r"^\b[a-z.]+\b.*", &["ab c"], &[".", "a1"]),
        (r"^(?<year>\d\d)+?(?:x)$", &["1234x"], &["123x"]),
        (r"(?i)^\p{Lu}[^b][[:digit:]]\z", &["éA1"], &["aB1"]),
        (r"^(a)\1$|^b$", &["b"], &["a1", "a"]),
        (r"^\p{Zl}[\p{Zp}a]$", &["\u{2028}\u{2029}"], &["aa"]),
        (r"(?m)^(?:(?!a$)a\n|b)$", &["b"], &["a\n"]),
        ("", &["", "a"], &[]),
    ];
    for (pattern, allowed, refused) in cases {
        strings(json!({"type": "string", "pattern": pattern}), allowed, refused);
    }
}

#[test]
fn a_set_takes_its_values_in_any_order_and_once() {
    let set = |items, min| {
        schema(json!({"type": "array", "items": items, "uniqueItems": true, "minItems": min, "maxItems": 3}))
    };
    set(json!({"enum": ["a", "b", "c", 1, 1.0]}), 2).check(
        &[r#"["c", "a"]"#, r#"["b", 1, "a"]"#],
        &[r#"["a"]"#, r#"["a", "a"]"#, "[1, 1]", r#"["a", "b", "c", 1]"#],
    );
    set(json!({"enum": Vec::from_iter(0..500)}), 0).check(&["[]", "[499, 0, 7]"], &["[7, 7]"]);
    set(json!({"type": "string"}), 0).check(&[r#"["pear", "apple", "é"]"#], &[r#"["pear", "pear"]"#]);
    set(json!({"type": "string", "pattern": "^id"}), 2).check(&[r#"["id1", "id2"]"#], &[r#"["id1", "id1"]"#]);
    set(json!({"type": "number"}), 0).check(&["[2024, 1.5, -3]"], &["[1, 1.0]", "[0, -0]"]);
    set(record(json!({"x": {"type": "integer"}})), 2)
        .check(&[r#"[{"x": 2}, {"x": 1}]"#], &[r#"[{"x": 1}, {"x": 1}]"#]);
}

#[test]
fn keys_are_counted() {
    schema(optional(&["a", "b", "c", "d"], json!({"minProperties": 2, "maxProperties": 3}))).check(
        &[r#"{"a": 1, "d": 1}"#, r#"{"b": 1, "c": 1, "d": 1}"#],
        &[r#"{"c": 1}"#, r#"{"a": 1, "b": 1, "c": 1, "d": 1}"#, r#"{"a": 1, "x": 1}"#],
    );
    let keys = Vec::from_iter((0..100).map(|n| (format!("k{n}"), Value::Null)));
    let first = |count: usize| {
        Value::from_iter(keys[..count].to_vec()).to_string().replace(':', ": ").replace(',', ", ")
    };
    let properties = Value::from_iter(keys.iter().map(|(key, _)| (key.clone(), json!({}))));
    schema(json!({"properties": properties, "minProperties": 30, "maxProperties": 60}))
        .check(&[&first(30), &first(60)], &[&first(29), &first(61)]);
    schema(json!({"type": "object", "minProperties": 2}))
        .check(&[r#"{"b": 1, "a": 1}"#], &[r#"{"a": 1, "a": 2}"#]);
}

#[test]
fn dependencies_and_conditions_hold() {
    for more in [
        json!({"dependencies": {"a": ["b"]}}),
        json!({"dependentRequired": {"a": ["b"]}}),
        json!({"dependentSchemas": {"a": {"required": ["b"]}}}),
    ] {
        schema(optional(&["a", "b"], more))
            .check(&["{}", r#"{"b": 1}"#, r#"{"a": 1, "b": 1}"#], &[r#"{"a": 1}"#]);
    }
    let case = |tag| json!({"if": {"properties": {"a": {"const": tag}}}, "then": {"properties": {"b": {"const": tag}}}});
    schema(optional(&["a", "b"], json!({"required": ["a"], "allOf": Vec::from_iter((0..12).map(case))})))
        .check(
            &[r#"{"a": 0, "b": 0}"#, r#"{"a": 11, "b": 11}"#, r#"{"a": 50, "b": 1}"#],
            &[r#"{"a": 11, "b": 1}"#],
        );
    schema(optional(&["a", "b"], json!({"not": {"required": ["a", "b"]}})))
        .check(&[r#"{"a": 1}"#, r#"{"b": 1}"#], &[r#"{"a": 1, "b": 1}"#]);
    strings(json!({"type": "string", "not": {"enum": ["no", ""]}}), &["n", "not"], &["no", ""]);
    schema(json!({"type": "array", "contains": {"const": 1}})).check(&["[1, 2]"], &["[]", "[2]"]);
    schema(json!({"oneOf": [record(json!({"a": {}})), record(json!({"b": {}}))], "unevaluatedProperties": false}))
        .check(&[r#"{"a": 1}"#, r#"{"b": 1}"#], &[r#"{"a": 1, "c": 1}"#]);
}

#[test]
fn numbers_keep_their_bounds_and_steps() {
    schema(json!({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 0.5}))
        .check(&["0.25", "0.4", "0.000001"], &["0", "0.0", "-0", "0.5", "0.49999999999999999999"]);
    schema(json!({"type": "number", "minimum": -1.25, "maximum": 10}))
        .check(&["-1.25", "-1.2", "0", "10.0"], &["-1.251", "10.01"]);
    schema(json!({"type": "number", "multipleOf": 0.01})).check(&["19.99", "-3"], &["0.001"]);
    schema(json!({"type": "number", "multipleOf": 0.05})).check(&["1.1", "1.15", "2.0"], &["1.12"]);
    schema(json!({"type": "integer", "multipleOf": 7})).check(&["-14", "7000000"], &["8"]);
    schema(json!({"type": "number", "multipleOf": 0.999983})).check(&["1.999966"], &["1"]);
    schema(json!({"type": "integer", "minimum": 0, "exclusiveMinimum": true})).check(&["1"], &["0"]);
}

#[test]
fn references_may_use_addresses_and_anchors() {
    let definitions = json!({"a b": {"const": 1}, "c": {"$anchor": "two", "const": 2}, "d": {"$id": "three.json", "const": 3}});
    let references = ["#/$defs/a%20b", "#two", "three.json"].map(|target| json!({"$ref": target}));
    schema(json!({"$id": "https://example.invalid/root.json", "$defs": definitions, "anyOf": references}))
        .check(&["1", "2", "3"], &["4"]);
}

#[test]
fn what_could_never_be_finished_is_not_begun() {
    let endless = record(json!({"next": {"$ref": "#/properties/a"}}));
    schema(json!({"properties": {"a": endless, "b": {"const": 1}}})).check(&[r#"{"b": 1}"#], &[]);
    let mut rules = schema(json!({"properties": {"a": endless}}));
    assert_eq!(rules.matcher.compute_ff_bytes(), b"{}");
}

#[test]
fn long_strings_are_counted_exactly() {
    for (min, max) in [(0, Some(257)), (5, Some(384)), (128, Some(700)), (300, Some(310)), (300, None)] {
        let mut rules = json!({"type": "string", "minLength": min});
        rules.as_object_mut().unwrap().extend(max.map(|max| ("maxLength".into(), max.into())));
        let rules = schema(rules);
        for length in [0, 4, 5, 127, 128, 129, 256, 257, 258, 299, 300, 310, 311, 384, 385, 700, 701] {
            let text = json!(String::from_iter("aé\n".chars().cycle().take(length))).to_string();
            assert_eq!(
                rules.allows(&text),
                (min..=max.unwrap_or(length)).contains(&length),
                "{min} {length}"
            );
        }
    }
}

#[test]
fn the_largest_enums_are_served_within_a_small_function() {
    let word = |number: u64| format!("{:08x}", number.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32);
    let words = json!({"enum": Vec::from_iter((0..20_000).map(word))});
    let memory = GrammarMemory::of(&Format::JsonSchema(words.clone()), &[]);
    assert!(memory.compiling + memory.each_answer < 100 << 20);
    strings(words, &[&word(0), &word(19_999)], &[&word(20_000)]);
}

#[test]
fn grammars_beside_thinking_and_tools_fit_their_allowance() {
    let tools = vec![tool("any", json!({"type": "object"}))];
    for (format, syntax) in
        [Format::Text, Format::JsonObject].into_iter().zip([CallSyntax::Tagged, CallSyntax::Bare])
    {
        let chat = Chat { tools: tools.clone(), format, ..ask("") };
        let rules = Rules::new(Family::Qwen, Thinking::Optional(Think), syntax, &chat);
        rules.check(&[r#"<think>Hm</think>{"a": [1.5, "é", null]}"#], &["<think>Hm"]);
    }
}

#[test]
fn a_short_schema_cannot_expand_without_bound() {
    let link = |n: u32| {
        let next = json!({"$ref": format!("#/$defs/{}", n + 1)});
        (n.to_string(), json!({"anyOf": [next, {"allOf": [next], "minLength": n}]}))
    };
    let links = Value::from_iter((0..40).map(link).chain([("40".into(), json!({"type": "string"}))]));
    let walker = Walker::new();
    let refusal = walker.compile(&json!({"$defs": links, "$ref": "#/$defs/0"})).err().unwrap();
    assert!(refusal.to_string().contains("too complex"), "{refusal}");

    // Every token leads to new states of the lexer.
    let mut matcher = walker.compile(&json!({"type": "string", "pattern": "^.*a.{30}$"})).unwrap();
    let [quote, a, b] = ["\"", "a", "b"].map(|text| walker.prompter.tokenizer().id(text).unwrap());
    let mut rng = StdRng::seed_from_u64(1);
    let mut tokens = [quote].into_iter().chain((0..5_000).map(|_| if rng.random() { a } else { b }));
    assert!(tokens.any(|token| matcher.compute_mask().and_then(|_| matcher.consume_token(token)).is_err()));
}
