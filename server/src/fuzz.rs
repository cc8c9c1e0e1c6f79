//! Entry points for the fuzz targets in `fuzz/`. Each must return, whatever the bytes.

use std::path::Path;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{Request, StatusCode};
use clap::Parser;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use tokio::runtime::{self, Runtime};

use crate::api;
use crate::cli::{Command, serve};
use tealight_prompt::{Chat, Message, Piece, Prompter, ReplyParser, Role, Sources, Tool};
use tealight_store::Manifest;

const ROUTES: [&str; 8] = [
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/responses",
    "/v1/decisions",
    "/tokenize",
    "/detokenize",
    "/v1/messages",
    "/v1/messages/count_tokens",
];
const ARGUMENTS: &str =
    "tealight serve --threads=1 --kv-cache-mb=1 --default-max-tokens=2 --request-timeout=1";

/// The routes and the engine, with no socket.
pub struct Server {
    runtime: Runtime,
    router: Router,
}

impl Server {
    pub fn new(pack: &Path) -> Self {
        let model = format!("--model={}", pack.display());
        let Command::Serve { options, .. } = Command::parse_from(ARGUMENTS.split(' ').chain([&*model]))
        else {
            unreachable!("the command is `serve`")
        };
        let runtime = runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (app, gate) = serve::assemble(*options);
        Self { router: api::router(&app, &gate), runtime }
    }

    /// The first byte picks the route, and the rest is the body. No body is the server's fault.
    pub fn request(&self, data: &[u8]) {
        let Some((&choice, body)) = data.split_first() else { return };
        let route = ROUTES[usize::from(choice) % ROUTES.len()];
        let request = Request::post(route).body(Body::from(body.to_vec())).unwrap();
        self.runtime.block_on(async {
            let response = TowerToHyperService::new(self.router.clone()).call(request).await.unwrap();
            let status = response.status();
            let body = to_bytes(response.into_body(), usize::MAX).await.unwrap();
            assert_ne!(status, StatusCode::INTERNAL_SERVER_ERROR, "{}", String::from_utf8_lossy(&body));
        });
    }
}

/// The parser of an answer that may think and call tools.
pub struct Replies(ReplyParser);

impl Replies {
    pub fn new(prompt_pack: &Path) -> Self {
        let tool = |name: &str| Tool { name: name.into(), ..Tool::default() };
        let tools = vec![tool("a"), tool("ab"), Tool::custom("b".into(), None, None)];
        let chat = Chat { tools, ..greeting() };
        Self(Prompter::open(prompt_pack).unwrap().chat(&chat, usize::MAX).unwrap().parser)
    }

    /// An answer's reasoning, content and calls are the same whole as a character at a time.
    pub fn reply(&self, data: &[u8]) {
        let text = String::from_utf8_lossy(data);
        assert_eq!(self.parse([&*text]), self.parse(text.split_inclusive(|_| true)));
    }

    /// Each character, with the kind and the index of the piece that held it.
    fn parse<'a>(&self, chunks: impl IntoIterator<Item = &'a str>) -> Vec<(&'static str, usize, char)> {
        let mut parser = self.0.clone();
        let mut pieces: Vec<_> = chunks.into_iter().flat_map(|chunk| parser.push(chunk)).collect();
        pieces.extend(parser.finish());
        let labelled = pieces.iter().map(|piece| match piece {
            Piece::Content(text) => ("content", 0, text),
            Piece::Reasoning(text) => ("reasoning", 0, text),
            Piece::Call { index, name, .. } => ("name", *index, name),
            Piece::Arguments { index, text, .. } => ("arguments", *index, text),
        });
        labelled.flat_map(|(kind, index, text)| text.chars().map(move |c| (kind, index, c))).collect()
    }
}

/// A manifest that is accepted is accepted again as it is written.
pub fn manifest(data: &[u8]) {
    if let Ok(manifest) = Manifest::parse(data, "input") {
        assert_eq!(Manifest::parse(manifest.to_json().as_bytes(), "output").unwrap(), manifest);
    }
}

/// The lines are tokenizer.json, tokenizer_config.json, config.json and generation_config.json.
pub fn tokenizer(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let mut files = text.lines().map(String::from);
    pack_and_use(&Sources {
        tokenizer: files.next().unwrap_or_default(),
        tokenizer_config: files.next(),
        config: files.next(),
        generation_config: files.next(),
        ..Sources::default()
    });
}

/// The input is a GGUF file's metadata, as JSON.
pub fn gguf_tokenizer(data: &[u8]) {
    if let Ok(metadata) = serde_json::from_slice(data)
        && let Ok(sources) = Sources::from_gguf(&metadata)
    {
        pack_and_use(&sources);
    }
}

/// A prompt pack that opens is then put to use.
pub fn prompt_pack(data: &[u8]) {
    let Ok(prompter) = Prompter::from_bytes(data.to_vec()) else { return };
    let tokenizer = prompter.tokenizer();
    drop(tokenizer.encode("<s> the é", true, usize::MAX));
    if let Ok(prompt) = prompter.chat(&greeting(), usize::MAX) {
        tokenizer.decode(&prompt.tokens);
    }
}

fn pack_and_use(sources: &Sources) {
    if let Ok(pack) = sources.pack() {
        prompt_pack(&pack);
    }
}

fn greeting() -> Chat {
    Chat { messages: vec![Message::new(Role::User, "Hi <s> a 12")], ..Chat::default() }
}
