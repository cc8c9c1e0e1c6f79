//! A turn's blocks, as the messages of a conversation.

use serde::Deserialize;
use serde_json::Value;
use tealight_prompt::{Chat, ContentPiece, Detail, Image, Message, Role, ToolCall};
use utoipa::ToSchema;

use crate::api::fields::text_or_list::TextOrList;
use crate::request::Error;

#[derive(Deserialize, ToSchema)]
#[serde(untagged, from = "TextOrList<Block>")]
#[schema(as = MessagesContent)]
pub enum Content {
    Text(String),
    Blocks(Vec<Block>),
}

#[derive(Deserialize, ToSchema)]
#[schema(as = MessagesBlock)]
pub struct Block {
    /// `text`, `image`, `document` (of plain text), `thinking`, `tool_use` or `tool_result`.
    #[schema(examples("text"))]
    r#type: String,
    text: Option<String>,
    source: Option<BlockSource>,
    /// The model reads this and `context` before a document's text.
    title: Option<String>,
    context: Option<String>,
    thinking: Option<String>,
    id: Option<String>,
    name: Option<String>,
    input: Option<Value>,
    tool_use_id: Option<String>,
    #[schema(no_recursion)]
    content: Option<Content>,
    is_error: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
struct BlockSource {
    r#type: String,
    media_type: Option<String>,
    data: Option<String>,
    url: Option<String>,
}

impl From<TextOrList<Block>> for Content {
    fn from(field: TextOrList<Block>) -> Self {
        match field {
            TextOrList::Text(text) => Self::Text(text),
            TextOrList::List(list) => Self::Blocks(list),
        }
    }
}

impl Content {
    /// Each tool's result becomes a message, before that of the turn's other blocks. `param` is where the content
    /// stands in the request.
    pub fn add_to(self, chat: &mut Chat, role: Role, param: &str) -> Result<(), Error> {
        let (mut message, mut pieces, earlier) = (Message::new(role, ""), Vec::new(), chat.messages.len());
        match self {
            Self::Text(text) => pieces.push(ContentPiece::Text(text)),
            Self::Blocks(blocks) => {
                for (index, block) in blocks.into_iter().enumerate() {
                    pieces.extend(block.read(chat, &mut message, format!("{param}[{index}]"))?);
                }
            }
        }
        let is_only_results =
            pieces.is_empty() && message.tool_calls.is_empty() && chat.messages.len() > earlier;
        if !is_only_results {
            message.content = ContentPiece::join(pieces, &mut chat.images);
            chat.messages.push(message);
        }
        Ok(())
    }
}

impl Block {
    /// Gives what belongs in the message's text, and puts anything else in its place.
    fn read(
        self,
        chat: &mut Chat,
        message: &mut Message,
        param: String,
    ) -> Result<Option<ContentPiece>, Error> {
        let missing = |field| Error::missing(&format!("{param}.{field}"));
        match (self.r#type.as_str(), message.role) {
            ("text", _) => {
                return self.text.map(|text| Some(ContentPiece::Text(text))).ok_or_else(|| missing("text"));
            }
            ("image", _) => return self.source.ok_or_else(|| missing("source"))?.image(param).map(Some),
            ("document", _) => {
                let text = self.source.ok_or_else(|| missing("source"))?.text(param)?;
                let lines = Vec::from_iter(self.title.into_iter().chain(self.context).chain([text]));
                return Ok(Some(ContentPiece::Text(lines.join("\n"))));
            }
            ("thinking", _) => message.reasoning.get_or_insert_default().extend(self.thinking),
            // Only Anthropic can read it.
            ("redacted_thinking", _) => {}
            ("tool_use", Role::Assistant) => message.tool_calls.push(ToolCall {
                id: self.id.unwrap_or_default(),
                name: self.name.ok_or_else(|| missing("name"))?,
                arguments: self.input.map_or("{}".into(), |input| input.to_string()),
            }),
            ("tool_result", Role::User) => {
                let content = self.content.unwrap_or(Content::Text(String::new()));
                content.add_to(chat, Role::Tool, &format!("{param}.content"))?;
                let result = chat.messages.last_mut().expect("a result holds no results, so it is added");
                result.tool_call_id = self.tool_use_id;
                if self.is_error == Some(true) {
                    result.content.insert_str(0, "Error: ");
                }
            }
            (other, _) => {
                return Err(Error::invalid(
                    param,
                    format!("A block of type `{other}` is not supported here."),
                ));
            }
        }
        Ok(None)
    }
}

impl BlockSource {
    fn image(self, field: String) -> Result<ContentPiece, Error> {
        let inline =
            self.data.map(|data| format!("data:{};base64,{data}", self.media_type.unwrap_or_default()));
        let url = inline.or(self.url).ok_or_else(|| Error::missing(&format!("{field}.source.data")))?;
        Ok(ContentPiece::Image(Image { field, url: url.into(), detail: Detail::Auto }))
    }

    fn text(self, field: String) -> Result<String, Error> {
        self.data.filter(|_| self.r#type == "text").ok_or_else(|| {
            Error::invalid(field, "A document must be plain text. Send a PDF's pages as images.")
        })
    }
}
