//! What users call each kind of model, and how they name one.

use tealight_engine::Role;

pub struct Naming {
    /// What messages call the model.
    pub kind: &'static str,
    pub flag: &'static str,
    example: &'static str,
}

pub fn naming(role: Role) -> Naming {
    let (kind, flag, example) = match role {
        Role::Embedding => ("embedding model", "--embedding-model", "sentence-transformers/all-MiniLM-L6-v2"),
        Role::Rerank => ("reranker", "--rerank-model", "cross-encoder/ms-marco-MiniLM-L6-v2"),
        Role::Classify => {
            ("classifier", "--classify-model", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")
        }
        _ => ("model", "--model", "HuggingFaceTB/SmolLM2-135M-Instruct"),
    };
    Naming { kind, flag, example }
}

/// For a request that needs a kind of model that is not served.
pub fn absence(role: Role) -> String {
    let Naming { flag, example, .. } = naming(role);
    let variable = flag[2..].to_uppercase().replace('-', "_");
    format!(
        "This route needs {}. Start the server with `{flag} {example}`, or set TEALIGHT_{variable}.",
        role.noun()
    )
}

pub fn require(wanted: Role, found: Role) -> anyhow::Result<()> {
    let flag = naming(found).flag;
    anyhow::ensure!(found == wanted, "it is {}, not {}; name it with {flag}", found.noun(), wanted.noun());
    Ok(())
}
