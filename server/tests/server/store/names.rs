//! The names that a model answers to.

use super::*;
use crate::support::text_of;

#[tokio::test]
async fn a_model_answers_to_its_aliases_and_to_what_it_was_given_as() {
    let scene = Scene::new().await;
    let named = |name| merged(question(), json!({"model": name}));
    let server = scene.serve("./model/ --served-model-name own --model-alias gpt-4o-mini,second");
    for name in ["own", "./model/", "gpt-4o-mini", "second"] {
        assert_eq!(server.post(CHAT, named(name)).await["model"], "own");
    }
    assert_says(&text_of(server.get("/v1/models/second").await, 200).await, &[r#""id":"own""#]);
    assert_says(&server.refusal(CHAT, named("gpt-4o"), 404).await.to_string(), &["`own`", "--model-alias"]);
    scene.serve("--model model --model-alias *").post(CHAT, named("gpt-4o")).await;
}
