//! The default model's packed tokenizer beside the stock one.

use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::json;
use tokenizers::Tokenizer;

use crate::support::{Server, model_folder};

/// Random tokens' text, which reaches the whole vocabulary, between random characters and runs.
fn random_text(stock: &Tokenizer, rng: &mut StdRng) -> String {
    let part = |_| match rng.random_range(0..20) {
        0 => rng.random::<char>().to_string(),
        1 => char::from(rng.random::<u8>()).to_string().repeat(rng.random_range(1..100)),
        2 => "<|im_end|>".into(),
        _ => stock.decode(&[rng.random_range(17..49_152)], false).unwrap(),
    };
    (0..300).map(part).collect()
}

#[tokio::test]
async fn ids_and_text_equal_the_stock_tokenizers() {
    let mut stock = Tokenizer::from_file(model_folder().join("tokenizer.json")).unwrap();
    let (server, mut rng) = (Server::shared(), StdRng::seed_from_u64(7));
    for _ in 0..100 {
        let text = random_text(&stock, &mut rng);
        let ids = |stock: &Tokenizer, text: &str| stock.encode(text, false).unwrap().get_ids().to_vec();
        let expected = ids(&stock, &text);
        assert_eq!(server.post("/tokenize", json!({"prompt": text})).await["tokens"], json!(expected));
        let decoded = server.post("/detokenize", json!({"tokens": expected})).await;
        assert_eq!(decoded["prompt"], stock.decode(&expected, false).unwrap());

        // In a chat, the text between the template's control tokens is one run with no special token in it.
        stock.set_encode_special_tokens(true);
        let expected =
            [vec![1], ids(&stock, &format!("system\n{text}")), vec![2], ids(&stock, "\n")].concat();
        stock.set_encode_special_tokens(false);
        let chat = json!({"messages": [{"role": "system", "content": text}], "add_generation_prompt": false});
        assert_eq!(server.post("/tokenize", chat).await["tokens"], json!(expected));
    }
}
