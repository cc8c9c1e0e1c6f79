//! Takes the name that the model called apart into a namespace and a tool's own name.

use std::collections::HashSet;

use crate::api::fields::tools::Tool;

pub struct Namespaces(Vec<(String, HashSet<String>)>);

impl Namespaces {
    pub fn of<'a>(tools: impl Iterator<Item = &'a Tool>) -> Self {
        let namespace =
            |tool: &Tool| Some((tool.name()?.into(), tool.member_names().map(Into::into).collect()));
        Self(tools.filter(|tool| tool.is_namespace()).filter_map(namespace).collect())
    }

    pub fn split(&self, called: String) -> (Option<String>, String) {
        let found = self.0.iter().find_map(|(namespace, members)| {
            let name = members.get(called.strip_prefix(namespace)?.strip_prefix('.')?)?;
            Some((Some(namespace.clone()), name.clone()))
        });
        found.unwrap_or((None, called))
    }
}
