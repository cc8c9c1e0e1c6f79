//! The parts of a conversation that the dialects write alike: roles and content.

use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::text_or_list::TextOrList;
use crate::request::Error;
use tealight_prompt::{self as prompt, ContentPiece, Detail, Image};

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    System,
    /// The same as `system`.
    Developer,
    /// The same as `tool`.
    Function,
    User,
    Assistant,
    Tool,
}

impl From<Role> for prompt::Role {
    fn from(role: Role) -> Self {
        match role {
            Role::System | Role::Developer => Self::System,
            Role::User => Self::User,
            Role::Assistant => Self::Assistant,
            Role::Tool | Role::Function => Self::Tool,
        }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged, from = "TextOrList<ContentPart>")]
pub enum Content {
    Text(String),
    Parts(Vec<ContentPart>),
}

#[derive(Deserialize, ToSchema)]
pub struct ContentPart {
    /// Parts that hold text or an image are accepted.
    #[schema(examples("text"))]
    r#type: String,
    text: Option<String>,
    refusal: Option<String>,
    /// For `input_json`, which the model reads as JSON text.
    data: Option<Value>,
    image_url: Option<ImageUrl>,
    /// `auto`, `low` or `high`.
    detail: Option<String>,
}

/// A `data:` URL. In a batch, also the name of a file within its folder.
#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a URL, or an object with a `url`")]
enum ImageUrl {
    Bare(String),
    Object { url: String, detail: Option<String> },
}

impl From<TextOrList<ContentPart>> for Content {
    fn from(field: TextOrList<ContentPart>) -> Self {
        match field {
            TextOrList::Text(text) => Self::Text(text),
            TextOrList::List(list) => Self::Parts(list),
        }
    }
}

impl Content {
    /// For a place that takes no images.
    pub fn into_text(self, param: impl Fn() -> String) -> Result<String, Error> {
        let mut images = Vec::new();
        let text = self.read(param, &mut images)?;
        images
            .first()
            .map_or(Ok(text), |image| Err(Error::invalid(&image.field, "Only a message can hold an image.")))
    }

    /// Neighbouring texts are joined by newlines. `param` is where the content stands in the request.
    pub fn read(self, param: impl Fn() -> String, images: &mut Vec<Image>) -> Result<String, Error> {
        let parts = match self {
            Self::Text(text) => return Ok(text),
            Self::Parts(parts) => parts.into_iter().enumerate(),
        };
        let pieces = parts.map(|(index, part)| part.read(|| format!("{}[{index}]", param())));
        Ok(ContentPiece::join(pieces.collect::<Result<Vec<_>, _>>()?, images))
    }
}

impl ContentPart {
    fn read(self, param: impl Fn() -> String) -> Result<ContentPiece, Error> {
        let missing = |field| Error::missing(&format!("{}.{field}", param()));
        match self.r#type.as_str() {
            "text" | "input_text" | "output_text" | "reasoning_text" | "summary_text" | "refusal" => {
                self.text.or(self.refusal).map(ContentPiece::Text).ok_or_else(|| missing("text"))
            }
            "input_json" => Ok(ContentPiece::Text(self.data.ok_or_else(|| missing("data"))?.to_string())),
            "image_url" | "input_image" => {
                let (url, detail) = match self.image_url.ok_or_else(|| missing("image_url"))? {
                    ImageUrl::Bare(url) => (url, self.detail),
                    ImageUrl::Object { url, detail } => (url, detail.or(self.detail)),
                };
                let detail = match detail.as_deref() {
                    None | Some("auto") => Detail::Auto,
                    Some("low") => Detail::Low,
                    Some("high" | "original") => Detail::High,
                    Some(_) => {
                        return Err(Error::invalid(
                            param(),
                            "An image's `detail` must be `auto`, `low` or `high`.",
                        ));
                    }
                };
                Ok(ContentPiece::Image(Image { field: param(), url: url.into(), detail }))
            }
            other => {
                let message =
                    format!("Content of type `{other}` is not supported: this server reads text and images.");
                Err(Error::invalid(param(), message))
            }
        }
    }
}
