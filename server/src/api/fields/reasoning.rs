//! The many ways in which clients ask for more or less thought.

use serde::Deserialize;
use tealight_prompt::Reasoning;
use utoipa::ToSchema;

#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected true, false, an effort, or an object such as {\"effort\": \"low\"}")]
#[schema(as = ReasoningWish)]
pub enum Wish {
    Switch(bool),
    /// `none` turns thinking off. `minimal`, `low`, `medium` and `high` allow 64, 256, 1,024 and 4,096 tokens.
    Effort(String),
    Fields {
        effort: Option<String>,
        max_tokens: Option<i64>,
        /// The same as `max_tokens`.
        budget_tokens: Option<i64>,
        enabled: Option<bool>,
        /// `enabled` or `disabled`.
        r#type: Option<String>,
    },
}

/// Any field that turns thinking off wins, and a number of tokens wins over an effort.
pub fn resolve(budgets: &[Option<i64>], wishes: impl IntoIterator<Item = Option<Wish>>) -> Reasoning {
    let (mut budgets, mut others) = (Vec::from(budgets), Vec::new());
    let switch = |enabled| Reasoning { enabled, budget: None };
    for wish in wishes.into_iter().flatten() {
        match wish {
            Wish::Switch(enabled) => others.push(switch(Some(enabled))),
            Wish::Effort(effort) => others.push(Reasoning::of_effort(&effort)),
            Wish::Fields { effort, max_tokens, budget_tokens, enabled, r#type } => {
                budgets.extend([max_tokens, budget_tokens]);
                others.extend(effort.as_deref().map(Reasoning::of_effort));
                others.extend([switch(enabled), switch(r#type.map(|kind| kind != "disabled"))]);
            }
        }
    }
    let unlimited = Reasoning { enabled: None, budget: Some(Reasoning::UNLIMITED) };
    let budgets = budgets.into_iter().flatten();
    let all = budgets.map(|tokens| tokens.try_into().map_or(unlimited, Reasoning::of_budget)).chain(others);
    let refusal = all.clone().find(|wish| wish.enabled == Some(false));
    all.fold(refusal.unwrap_or_default(), Reasoning::or)
}
