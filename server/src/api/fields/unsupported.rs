//! The options of vLLM, SGLang, llama.cpp, TGI, TEI and Ollama that are refused. docs/api.md lists the same.

use super::foreign::Foreign;
use super::foreign::Neutral::{AtMost, Empty, Equals, Is, Only};

/// Ollama's `options` that say only how to run the model.
const RESOURCES: &[&str] = &[
    "num_ctx",
    "num_batch",
    "num_thread",
    "num_gpu",
    "main_gpu",
    "low_vram",
    "numa",
    "use_mmap",
    "use_mlock",
];

pub const IN_GENERATION: &[Foreign] = &[
    Foreign {
        fields: &[("grammar", Empty), ("guided_grammar", Empty), ("ebnf", Empty), ("structural_tag", Empty)],
        remedy: "use a JSON schema, a regex or a choice",
    },
    Foreign {
        fields: &[("guided_whitespace_pattern", Empty)],
        remedy: "a regex can fix an answer's spacing",
    },
    Foreign { fields: &[("allowed_token_ids", Empty)], remedy: "use `guided_choice` or `logit_bias`" },
    Foreign {
        fields: &[
            ("bad_words", Empty),
            ("logits_processors", Empty),
            ("custom_logit_processor", Empty),
            ("vllm_xargs", Empty),
        ],
        remedy: "use `logit_bias`",
    },
    Foreign {
        fields: &[
            ("typical_p", Equals(1.0)),
            ("tfs_z", Equals(1.0)),
            ("top_a", Equals(0.0)),
            ("top_n_sigma", AtMost(0.0)),
            ("mirostat", Equals(0.0)),
            ("dynatemp_range", AtMost(0.0)),
            ("xtc_probability", AtMost(0.0)),
        ],
        remedy: "use `temperature`, `top_k`, `top_p` or `min_p`",
    },
    Foreign {
        fields: &[
            ("dry_multiplier", Equals(0.0)),
            ("no_repeat_ngram_size", Equals(0.0)),
            ("repetition_detection", Empty),
        ],
        remedy: "use `repetition_penalty` or `frequency_penalty`",
    },
    Foreign { fields: &[("do_sample", Is(true))], remedy: "set `temperature` to 0" },
    Foreign {
        fields: &[("use_beam_search", Is(false)), ("num_beams", AtMost(1.0))],
        remedy: "use `n` to sample several answers",
    },
    Foreign { fields: &[("stop_regex", Empty), ("stop_sequences", Empty)], remedy: "use `stop`" },
    Foreign { fields: &[("min_new_tokens", Equals(0.0))], remedy: "use `min_tokens`" },
    Foreign { fields: &[("sampling_seed", Empty)], remedy: "use `seed`" },
    Foreign { fields: &[("options", Only(RESOURCES))], remedy: "put each option at the top of the request" },
    Foreign {
        fields: &[("prompt_logprobs", Empty)],
        remedy: "use /v1/completions with `echo` and `logprobs`",
    },
    Foreign {
        fields: &[("n_probs", Equals(0.0)), ("top_n_tokens", Equals(0.0)), ("logprob_token_ids", Empty)],
        remedy: "use `logprobs`",
    },
    Foreign { fields: &[("skip_special_tokens", Is(true))], remedy: "`logprobs` shows every token" },
    Foreign {
        fields: &[("return_token_ids", Is(false)), ("return_tokens_as_token_ids", Is(false))],
        remedy: "use /tokenize",
    },
    Foreign {
        fields: &[("truncate_prompt_tokens", Empty), ("truncate", Is(false))],
        remedy: "shorten the prompt",
    },
    Foreign {
        fields: &[("chat_template", Empty), ("prompt_embeds", Empty), ("input_ids", Empty)],
        remedy: "send the prompt's text or tokens to /v1/completions",
    },
    Foreign {
        fields: &[("lora", Empty), ("lora_path", Empty), ("adapter_id", Empty)],
        remedy: "start the server with --adapter",
    },
    Foreign {
        fields: &[("watermark", Is(false)), ("watermarking", Is(false))],
        remedy: "this server marks no text",
    },
    Foreign { fields: &[("moderation", Only(&[]))], remedy: "this server has no moderation model" },
];

pub const IN_ENCODING: &[Foreign] = &[
    Foreign {
        fields: &[
            ("normalize", Is(true)),
            ("use_activation", Is(true)),
            ("activation", Is(true)),
            ("raw_scores", Is(false)),
            ("embd_normalize", Equals(2.0)),
        ],
        remedy: "the model's own files say how its outputs are scaled",
    },
    Foreign {
        fields: &[("truncate_prompt_tokens", Equals(-1.0))],
        remedy: "shorten the input, which is otherwise cut at the model's limit",
    },
    Foreign { fields: &[("add_special_tokens", Is(true))], remedy: "the model needs its special tokens" },
    Foreign {
        fields: &[("rank_fields", Empty), ("max_chunks_per_doc", AtMost(1.0))],
        remedy: "send each part that is to be ranked as a document of its own",
    },
];
