use std::collections::HashSet;

use serde_json::{Value, json};
use tealight_prompt::Sources;

use super::*;
use crate::workload::Flags;

/// Letters, some of which merge, so that decoding and encoding again changes lengths. Prompts gain a `<s>`.
fn tokenizer() -> Tokenizer {
    let merges = ["a b", "b c", "c d", "ab c", "e f", "x y", "y z"];
    let letters = ('a'..='z').chain('0'..='9').chain(" .:\nRI[]".chars()).map(String::from);
    let tokens =
        std::iter::once("<s>".to_owned()).chain(letters).chain(merges.map(|pair| pair.replace(' ', "")));
    let vocab: serde_json::Map<_, _> = tokens.zip(0..).map(|(token, id)| (token, json!(id))).collect();
    let start = json!({
        "id": 0, "content": "<s>", "special": true, "single_word": false, "lstrip": false, "rstrip": false,
        "normalized": false,
    });
    let sequence = [
        json!({"SpecialToken": {"id": "<s>", "type_id": 0}}),
        json!({"Sequence": {"id": "A", "type_id": 0}}),
    ];
    let file = json!({
        "added_tokens": [start],
        "model": {"type": "BPE", "vocab": vocab, "merges": merges},
        "decoder": {"type": "Fuse"},
        "post_processor": {
            "type": "TemplateProcessing", "single": sequence, "pair": sequence,
            "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}},
        },
    });
    let config =
        json!({"chat_template": "{% for message in messages %}[{{ message.content.strip() }}]{% endfor %}"});
    let (tokenizer, tokenizer_config) = (file.to_string(), Some(config.to_string()));
    Tokenizer::new(&Sources { tokenizer, tokenizer_config, ..Sources::default() }).unwrap()
}

fn sample(flags: &Value, file: Option<&str>, variant: Variant, count: usize) -> Result<Vec<Prompt>> {
    let params = serde_json::from_value::<Flags>(flags.clone())?.params()?;
    let corpus = file.map(|text| Corpus::parse(params.data.dataset_name, text)).transpose()?;
    Source { tokenizer: Arc::new(tokenizer()), corpus: corpus.map(Arc::new) }.prompts(&params, variant, count)
}

fn first_run(flags: Value, file: Option<&str>, count: usize) -> Vec<Prompt> {
    sample(&flags, file, Variant::default(), count).unwrap()
}

fn starts(prompts: &[Prompt], chars: usize) -> HashSet<&str> {
    prompts.iter().map(|prompt| &prompt.text[..chars]).collect()
}

fn poem() -> String {
    (10..60).map(|number| format!("line {number}{}\n", ".".repeat(number % 5))).collect()
}

#[test]
fn random_prompts_have_exactly_their_length() {
    let tokenizer = tokenizer();
    let prompts = first_run(json!({"random_input_len": 60, "random_prefix_len": 20}), None, 100);
    for prompt in &prompts {
        assert_eq!(
            (tokenizer.prompt_len(&prompt.text).unwrap(), prompt.input_tokens, prompt.output_tokens),
            (80, 80, 128)
        );
    }
    assert_eq!(starts(&prompts, 18).len(), 1);
}

/// A WordPiece and a Unigram tokenizer, in which many pieces read differently once they are joined.
fn encoders_tokenizers() -> [Tokenizer; 2] {
    let pieces = || ('a'..='z').map(String::from).chain(["ab", "the", "ing", "xyz"].map(String::from));
    let both_forms = |mark: &str| -> Vec<String> {
        let forms = pieces().flat_map(|piece| [format!("{mark}{piece}"), piece]);
        std::iter::once("?".to_owned()).chain(forms).collect()
    };
    let ids: serde_json::Map<_, _> =
        both_forms("##").into_iter().zip(0..).map(|(token, id)| (token, json!(id))).collect();
    let scores: Vec<_> = both_forms("▁").into_iter().map(|token| (token, -1.0)).collect();
    let word_piece = json!({
        "model": {
            "type": "WordPiece", "vocab": ids, "unk_token": "?", "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
    });
    let spaces = json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": true});
    let unigram = json!({
        "model": {"type": "Unigram", "vocab": scores, "unk_id": 0},
        "pre_tokenizer": spaces, "decoder": spaces,
    });
    [word_piece, unigram].map(|mut file| {
        file["post_processor"] = json!({"type": "BertProcessing", "cls": ["?", 0], "sep": ["?", 0]});
        Tokenizer::new(&Sources { tokenizer: file.to_string(), ..Sources::default() }).unwrap()
    })
}

#[test]
fn encoders_texts_and_pairs_have_exactly_their_length() {
    for tokenizer in encoders_tokenizers() {
        let source = Source { tokenizer: Arc::new(tokenizer), corpus: None };
        let requests = |backend: &str| {
            let flags = json!({"backend": backend, "input_len": 40, "random_batch_size": 4});
            let params = serde_json::from_value::<Flags>(flags).unwrap().params().unwrap();
            let requests = source.prompts(&params, Variant::default(), 20).unwrap();
            assert_eq!(requests.iter().map(|request| request.input_tokens).collect::<Vec<_>>(), [160; 5]);
            requests
        };
        let length = |text: &String| source.tokenizer.prompt_len(text).unwrap();
        for Prompt { text, more, .. } in requests("openai-embeddings") {
            assert_eq!((length(&text), more.iter().map(length).collect::<Vec<_>>()), (40, vec![40; 3]));
        }
        // A pair has three special tokens, and two texts alone have four.
        for Prompt { text, more, .. } in requests("vllm-rerank") {
            assert_eq!((length(&text), more.iter().map(length).collect::<Vec<_>>()), (19, vec![22; 4]));
        }
    }
}

#[test]
fn a_range_ratio_spreads_both_lengths() {
    let prompts = first_run(json!({"input_len": 11, "output_len": 5, "random_range_ratio": 0.5}), None, 300);
    assert_eq!(prompts.iter().map(|prompt| prompt.input_tokens).collect::<HashSet<_>>(), (6..=16).collect());
    assert_eq!(prompts.iter().map(|prompt| prompt.output_tokens).collect::<HashSet<_>>(), (2..=8).collect());
}

#[test]
fn prefix_repetition_shares_each_prefix_evenly() {
    let flags = json!({
        "dataset_name": "prefix_repetition", "prefix_repetition_num_prefixes": 3,
        "prefix_repetition_prefix_len": 20, "prefix_repetition_suffix_len": 10,
    });
    let prompts = first_run(flags, None, 14);
    assert_eq!((prompts.len(), starts(&prompts, 18).len()), (12, 3));
    assert!(prompts.iter().all(|prompt| prompt.input_tokens == 31));
}

#[test]
fn sharegpt_keeps_conversations_of_usable_length_and_repeats_them() {
    let talk = |turns: &[&str]| {
        json!({
            "conversations": turns.iter().map(|value| json!({"value": value})).collect::<Vec<_>>(),
        })
    };
    let long = "q".repeat(1024);
    let file = json!([
        talk(&["hello", "good morning", "more"]),
        talk(&["alone"]),
        talk(&["hi", "short prompt"]),
        talk(&["short reply", "no"]),
        talk(&[&long, "long prompt"])
    ]);
    let prompts = first_run(json!({"dataset_name": "sharegpt"}), Some(&file.to_string()), 3);
    assert_eq!(
        prompts,
        vec![Prompt { text: "hello".into(), more: Vec::new(), input_tokens: 6, output_tokens: 13 }; 3]
    );
}

#[test]
fn records_read_alike_as_an_array_as_lines_and_as_jq_prints_them() {
    let talk = |question| json!({"conversations": [{"value": question}, {"value": "an answer"}]});
    let sets = [
        ("sharegpt", [talk("first"), talk("second")]),
        ("custom", [json!({"prompt": "first"}), json!({"prompt": "second"})]),
    ];
    for (name, [a, b]) in sets {
        for file in [format!("[{a}, {b}]"), format!("{a}\n\n{b}\n"), format!("{a:#}\n{b:#}")] {
            let flags = json!({"dataset_name": name, "disable_shuffle": "", "skip_chat_template": ""});
            let texts: Vec<_> =
                first_run(flags, Some(&file), 2).into_iter().map(|prompt| prompt.text).collect();
            assert_eq!(texts, ["first", "second"], "{file}");
        }
    }
}

#[test]
fn a_file_of_another_shape_is_told_the_right_one() {
    let error = |file| format!("{:#}", Corpus::parse(DatasetName::Sharegpt, file).err().unwrap());
    assert!(error("{\"prompt\": \"a\"}\n").ends_with("for another kind, pass --dataset-name"));
    let broken = error("{}\n{}\n{\"conversations\": 7}\n");
    assert!(broken.contains("; a sharegpt data set is") && broken.contains("at line 3"), "{broken}");
}

#[test]
fn sonnet_prompts_share_the_opening_and_fit_the_length() {
    let flags = json!({"dataset_name": "sonnet", "sonnet_input_len": 160, "sonnet_prefix_len": 82});
    let prompts = first_run(flags, Some(&poem()), 20);
    let opening = "[Recite as many lines of this poem as you can:\nline 10\nline 11.\nline 12..\n";
    assert!(
        prompts
            .iter()
            .all(|prompt| prompt.text.starts_with(opening) && (130..=160).contains(&prompt.input_tokens))
    );
    assert_eq!(prompts.iter().map(|prompt| &prompt.text).collect::<HashSet<_>>().len(), 20);
}

#[test]
fn a_poem_of_equal_lines_still_fits() {
    // The instruction has 48 tokens and a line 10, so 75 rounds up to three lines, which never fit.
    let flags = json!({"dataset_name": "sonnet", "sonnet_input_len": 75});
    let prompt = first_run(flags, Some("one lines\ntwo lines\n"), 1).remove(0);
    assert!(prompt.text.ends_with(":\none lines\ntwo lines]"), "{prompt:?}");
}

#[test]
fn custom_rows_are_templated_unless_the_server_does_it() {
    let file = "{\"prompt\": \"one\", \"output_tokens\": 7.0}\n\n{\"prompt\": \"two\"}\n";
    let first = |more: Value| {
        let mut flags = json!({"dataset_name": "custom", "disable_shuffle": ""});
        flags.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let Prompt { text, input_tokens, output_tokens, .. } = first_run(flags, Some(file), 1).remove(0);
        format!("{text} {input_tokens} {output_tokens}")
    };
    assert_eq!(first(json!({})), "[one] 6 256");
    assert_eq!(first(json!({"backend": "openai-chat"})), "one 6 256");
    assert_eq!(first(json!({"skip_chat_template": "", "custom_output_len": -1})), "one 4 7");
    let error = sample(
        &json!({"dataset_name": "custom", "custom_output_len": -1}),
        Some(file),
        Variant::default(),
        2,
    );
    assert_eq!(error.unwrap_err().to_string(), "line 3 of the data set needs a positive `output_tokens`");
}

#[test]
fn runs_differ_in_their_first_tokens_but_not_in_their_work() {
    let poem = poem();
    let sets = [
        (json!({"input_len": 40, "random_range_ratio": 0.5}), None),
        (json!({"dataset_name": "prefix_repetition"}), None),
        (json!({"dataset_name": "sonnet"}), Some(&*poem)),
        (json!({"dataset_name": "custom"}), Some("{\"prompt\": \"some words\"}")),
    ];
    let variants = [Variant::default(), Variant::default().warmup(), Variant::new(0, 1), Variant::new(1, 0)];
    for (flags, file) in sets {
        let runs = variants.map(|variant| sample(&flags, file, variant, 4).unwrap());
        let outputs = |run: &[Prompt]| run.iter().map(|prompt| prompt.output_tokens).collect::<Vec<_>>();
        assert_eq!(runs[0], first_run(flags.clone(), file, 4));
        for (index, run) in runs.iter().enumerate() {
            assert_eq!(outputs(run), outputs(&runs[0]));
            assert!(
                runs[..index].iter().all(|earlier| starts(earlier, 5).is_disjoint(&starts(run, 5))),
                "{flags}"
            );
        }
    }
}
