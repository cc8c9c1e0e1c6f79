//! Images in a conversation: their files, their tiles, and their place in a prompt.

mod file;
mod framing;
mod grid;
pub(crate) mod marks;

use std::sync::Arc;

pub use self::file::{ImageError, ImageFile};
pub use self::grid::Grid;

/// As a request gives it.
#[derive(Clone, Debug)]
pub struct Image {
    /// Where it stands in the request, for errors.
    pub field: String,
    pub url: Arc<str>,
    pub detail: Detail,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Detail {
    /// As many tiles as the image's own pixels fill.
    #[default]
    Auto,
    /// One tile.
    Low,
    /// What the model's own processor makes, which enlarges a small image.
    High,
}

/// A part of a message.
pub enum ContentPiece {
    Text(String),
    Image(Image),
}

impl ContentPiece {
    /// Gives a message's text, in which neighbouring texts are joined by newlines. Each image gets a mark there, and
    /// is added to the conversation's.
    pub fn join(pieces: impl IntoIterator<Item = Self>, images: &mut Vec<Image>) -> String {
        let (mut text, mut follows_text) = (String::new(), false);
        for piece in pieces {
            let joint =
                if std::mem::replace(&mut follows_text, matches!(piece, Self::Text(_))) { "\n" } else { "" };
            match piece {
                Self::Text(piece) => text.extend([joint, &piece]),
                Self::Image(image) => {
                    text += &marks::mark(images.len());
                    images.push(image);
                }
            }
        }
        text
    }
}
