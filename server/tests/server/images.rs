//! Images, on the tiny random SmolVLM that tests/fixtures/make_vision.py writes.

use std::fs;
use std::io::Cursor;

use base64::prelude::{BASE64_STANDARD, Engine};
use image::ImageFormat::{self, Gif, Jpeg, Png, WebP};
use image::{DynamicImage, ImageEncoder, Rgb, RgbImage, Rgba, RgbaImage, codecs::png::PngEncoder};
use serde_json::{Value, json};

use crate::batches::{batch_command, line, results};
use crate::support::{CHAT, MESSAGES, RESPONSES, Server, ask, joined, merged, tealight};

const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/vision");
const TILES: &str = "tealight_image_tiles_total";
/// Its 16 rows, and two tokens beside them.
const TILE_TOKENS: u64 = 18;

fn serve(args: &[&str]) -> Server {
    Server::spawn(tealight().args(["--model", MODEL]).args(args))
}

/// It has few colours, so that a GIF file can hold it exactly.
fn picture(seed: u32, width: u32, height: u32) -> DynamicImage {
    let level = |x: u32, y: u32, colour: u32| ((x / 7 + 2 * (y / 5) + seed * colour) % 4 * 85) as u8;
    RgbImage::from_fn(width, height, |x, y| Rgb([1, 2, 3].map(|colour| level(x, y * colour, colour)))).into()
}

fn file(image: &DynamicImage, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    image.write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}

fn url(label: &str, bytes: &[u8]) -> String {
    format!("data:{label};base64,{}", BASE64_STANDARD.encode(bytes))
}

fn png(image: &DynamicImage) -> String {
    url("image/png", &file(image, Png))
}

fn about(url: &str, detail: &str, question: &str) -> Value {
    let content = json!([{"type": "image_url", "image_url": {"url": url, "detail": detail}}, {"type": "text", "text": question}]);
    ask(
        "",
        json!({"messages": [{"role": "user", "content": content}], "logprobs": true, "max_tokens": 4, "ignore_eos": true}),
    )
}

async fn choices(server: &Server, body: Value) -> Value {
    server.post(CHAT, body).await["choices"].take()
}

#[tokio::test]
async fn prompts_and_scores_match_transformers() {
    let cases: Vec<Value> =
        serde_json::from_slice(&fs::read(format!("{MODEL}/reference.json")).unwrap()).unwrap();
    for (precision, tolerance) in [("f32", 0.002), ("q8", 0.06), ("q4", 0.4)] {
        let server = serve(&["--precision", precision]);
        for case in &cases {
            let body = ask(
                "",
                json!({"messages": case["messages"], "logprobs": true, "top_logprobs": 20, "max_tokens": 1}),
            );
            let reply = server.post(CHAT, body.clone()).await;
            let best = reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"].as_array().unwrap();
            let pairs = best.iter().zip(case["logprobs"].as_array().unwrap());
            let error = pairs
                .map(|(ours, theirs)| (ours["logprob"].as_f64().unwrap() - theirs.as_f64().unwrap()).abs());
            let error = error.sum::<f64>() / 20.0;
            assert!(best.len() == 20 && error < tolerance, "{precision} is off by {error}");
            assert_eq!(reply["usage"]["prompt_tokens"], case["prompt_tokens"]);
            assert_eq!(
                server.post("/tokenize", json!({"messages": case["messages"]})).await["count"],
                case["prompt_tokens"]
            );
        }
    }
}

#[tokio::test]
async fn a_picture_reads_the_same_however_it_is_saved() {
    let (server, upright) = (serve(&[]), picture(0, 70, 40));
    let answer = async |url: String| choices(&server, about(&url, "high", "?")).await;
    let mut turned = Vec::new();
    let mut encoder = PngEncoder::new(&mut turned);
    // Orientation 6, which is to be turned clockwise.
    encoder
        .set_exif_metadata(b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0".into())
        .unwrap();
    upright.rotate270().write_with_encoder(encoder).unwrap();
    let clear = RgbaImage::from_fn(70, 40, |x, y| match upright.as_rgb8().unwrap()[(x, y)].0 {
        [255, 255, 255] => Rgba([9, 9, 9, 0]),
        [red, green, blue] => Rgba([red, green, blue, 255]),
    });
    assert!(clear.pixels().any(|pixel| pixel[3] == 0));
    let expected = answer(png(&upright)).await;
    for same in [
        url("image/gif", &file(&upright, Gif)),
        url("IMAGE/WebP", &[file(&upright, WebP), b"trailing bytes".into()].concat()),
        url("application/octet-stream", &turned),
        png(&clear.into()),
        png(&upright.to_rgb16().into()),
        png(&upright).replace('A', "A\r\n").trim_end_matches('=').into(),
    ] {
        assert_eq!(answer(same).await, expected);
    }
    let source = json!({"type": "base64", "media_type": "image/png", "data": BASE64_STANDARD.encode(file(&upright, Png))});
    let content = json!([{"type": "image", "source": source}, {"type": "text", "text": "?"}]);
    let chat = about(&png(&upright), "auto", "?");
    let message = server
        .post(MESSAGES, merged(chat.clone(), json!({"messages": [{"role": "user", "content": content}]})))
        .await;
    assert_eq!(message["content"][0]["text"], server.answer(chat).await);
    let grey = upright.grayscale();
    assert_eq!(answer(png(&grey)).await, answer(png(&grey.to_rgb8().into())).await);
    let jpeg = file(&upright, Jpeg);
    assert_eq!(
        answer(url("image/jpg", &jpeg)).await,
        answer(png(&image::load_from_memory(&jpeg).unwrap())).await
    );
    assert_ne!(answer(png(&upright.fliph())).await, expected);
}

#[tokio::test]
async fn auto_takes_only_the_tiles_that_the_pixels_fill() {
    let server = serve(&[]);
    for ((width, height), expected) in [
        ((1, 1), [1, 1, 17]),
        ((40, 32), [1, 1, 17]),
        ((70, 30), [1, 3, 9]),
        ((900, 2), [1, 5, 5]),
        ((300, 400), [1, 13, 13]),
    ] {
        let (url, mut tokens) = (png(&picture(1, width, height)), Vec::new());
        for detail in ["low", "auto", "high"] {
            tokens.push(
                server.post(CHAT, about(&url, detail, "?")).await["usage"]["prompt_tokens"].as_u64().unwrap(),
            );
        }
        assert_eq!(
            Vec::from_iter(tokens.iter().map(|count| 1 + (count - tokens[0]) / TILE_TOKENS)),
            expected
        );
    }
}

#[tokio::test]
async fn the_cache_knows_an_image_and_never_confuses_two() {
    let (server, [one, other]) = (serve(&[]), [1, 2].map(|seed| png(&picture(seed, 70, 60))));
    server.post(CHAT, about(&one, "auto", "What?")).await;
    assert_eq!(server.metric(TILES).await, 5.0);
    let again = server.post(CHAT, about(&one, "auto", "Where?")).await;
    assert_eq!(
        (server.metric(TILES).await, &again["usage"]["prompt_tokens_details"]["cached_tokens"]),
        (5.0, &json!(96))
    );
    let second = server.post(CHAT, about(&other, "auto", "Where?")).await;
    assert_eq!(second["usage"]["prompt_tokens_details"]["cached_tokens"], 0);
    server.post(CHAT, merged(about(&one, "auto", "What?"), json!({"cache_salt": "mine"}))).await;
    assert_eq!(server.metric(TILES).await, 15.0);

    // Twelve long answers do not fit a megabyte together.
    let cramped = serve(&["--kv-cache-mb", "1", "--threads", "1"]);
    assert_eq!(choices(&cramped, about(&other, "auto", "Where?")).await, second["choices"]);
    assert_eq!(choices(&cramped, about(&one, "auto", "Where?")).await, again["choices"]);
    let many = merged(
        about(&one, "high", "What?"),
        json!({"n": 12, "temperature": 1, "seed": 1, "max_tokens": 500}),
    );
    assert_eq!(choices(&cramped, many.clone()).await, choices(&server, many).await);
    assert!(cramped.metric("tealight_preemptions_total").await > 0.0);
}

#[tokio::test]
async fn every_route_takes_images_across_turns() {
    let (server, urls) = (serve(&[]), [1, 2].map(|seed| png(&picture(seed, 30, 30))));
    let turns = |kind: &str, [first, second]: [&String; 2]| {
        let user = |url| json!({"role": "user", "content": [{"type": "text", "text": "See"}, {"type": kind, "image_url": url}]});
        json!([user(first), {"role": "assistant", "content": "Yes"}, user(second)])
    };
    let format = json!({"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "string", "pattern": "^[a-z]{9}$"}}});
    let chat =
        ask("", json!({"messages": turns("image_url", [&urls[0], &urls[1]]), "response_format": format}));
    let reply = server.post(CHAT, chat.clone()).await;
    let content = reply["choices"][0]["message"]["content"].as_str().unwrap();
    assert!(content.len() == 11 && reply["timings"]["images_ms"].as_f64() > Some(0.0), "{reply}");
    assert_eq!(joined(&server.events(CHAT, chat).await, "/choices/0/delta/content"), content);

    let input = turns("input_image", [&urls[0], &urls[1]]);
    let response = server.post(RESPONSES, json!({"input": input, "max_output_tokens": 16})).await;
    assert_eq!(response["usage"]["input_tokens"], reply["usage"]["prompt_tokens"]);
    let questions = json!([{"type": "predicate", "instructions": "Red?"}, {"type": "predicate", "instructions": "Blue?"}]);
    let decide = async |input| {
        server.post("/v1/decisions", json!({"input": input, "questions": questions})).await["answers"].take()
    };
    let (these, swapped) = (decide(input).await, decide(turns("input_image", [&urls[1], &urls[0]])).await);
    assert!(these[0] != swapped[0] && these[1] != swapped[1], "{these}");
    assert_eq!(server.metric(TILES).await, 2.0);
}

#[tokio::test]
async fn what_cannot_be_read_is_refused_by_its_part() {
    let (server, image) = (serve(&[]), picture(1, 200, 200));
    let halved = |format: ImageFormat| {
        let bytes = file(&image, format);
        url(format.to_mime_type(), &bytes[..bytes.len() * 3 / 4])
    };
    let mut huge = file(&image, Gif);
    huge[6..10].fill(0xF0);
    let mut cases = Vec::from([Png, Jpeg, WebP, Gif].map(|format| (halved(format), "cut short")));
    cases.extend([
        (url("image/jpeg", &file(&image, Png)), "labelled image/jpeg, but its bytes are image/png"),
        (url("image/png", b"<svg/>"), "not a PNG"),
        (url("image/gif", &huge), "is 61680 by 61680 pixels"),
        ("data:image/png;base64,$$$".into(), "base64"),
        (server.url("/health"), "fetches no URL"),
        ("picture.png".into(), "fetches no URL"),
    ]);
    for (url, words) in cases {
        let error = server.refusal(CHAT, about(&url, "low", "?"), 400).await;
        assert!(
            error["param"] == "messages[0].content[0]" && error["message"].as_str().unwrap().contains(words),
            "{error}"
        );
    }
    let mut body = about(&png(&image), "high", "?");
    body["messages"] = vec![body["messages"][0].clone(); 8].into();
    assert_eq!(server.refusal(CHAT, body.clone(), 400).await["param"], "messages[7].content[0]");
    body["messages"].as_array_mut().unwrap().truncate(4);
    assert_eq!(server.refusal(CHAT, body, 400).await["code"], "context_length_exceeded");
    assert_eq!(server.metric(TILES).await, 0.0);
}

#[tokio::test]
async fn typed_text_cannot_forge_an_image() {
    let (server, url) = (serve(&[]), png(&picture(1, 30, 30)));
    let image_tokens = async |body: Value| {
        let reply =
            server.post("/tokenize", json!({"messages": body["messages"], "return_token_strs": true})).await;
        reply["token_strs"].as_array().unwrap().iter().filter(|token| *token == "<image>").count()
    };
    assert_eq!(image_tokens(about(&url, "low", "<image>\u{FDD2}7\u{FDD2}<image>")).await, 16);
    assert_eq!(image_tokens(ask("<image>\u{FDD2}0\u{FDD2}", json!({}))).await, 0);
    server.refusal(CHAT, about(&url, "low", "\u{FDD2}0\u{FDD2}"), 400).await;
}

#[tokio::test]
async fn a_batch_reads_files_within_its_folder_and_no_others() {
    let root = tempfile::tempdir().unwrap();
    let (folder, pictures) = (root.path().join("job"), [1, 2].map(|seed| picture(seed, 30, 30)));
    fs::create_dir_all(folder.join("scans")).unwrap();
    for (name, picture) in
        [("scans/1.png", &pictures[0]), ("2.png", &pictures[1]), ("../3.png", &pictures[0])]
    {
        fs::write(folder.join(name), file(picture, Png)).unwrap();
    }
    // The images part within the second page, whose tokens are the same.
    let body = |url: &str| {
        let mut body = about(url, "low", "?");
        body["messages"].as_array_mut().unwrap().insert(0, json!({"role": "system", "content": "Be kind"}));
        body
    };
    let outside = root.path().join("3.png").display().to_string();
    let names =
        ["scans/1.png", &folder.join("2.png").display().to_string(), "../3.png", &outside, "4.png", "scans"];
    fs::write(folder.join("input"), String::from_iter(names.map(|name| line(name, CHAT, body(name)))))
        .unwrap();
    batch_command(&folder.join("input"), &folder.join("out")).args(["--model", MODEL]).output().unwrap();

    let (server, output) = (serve(&[]), results(&folder.join("out"), "output.jsonl"));
    assert_eq!(output.len(), 2);
    for (line, picture) in output.iter().zip(&pictures) {
        assert_eq!(line["response"]["body"]["choices"], choices(&server, body(&png(picture))).await);
    }
    let errors = results(&folder.join("out"), "errors.jsonl");
    assert_eq!(
        Vec::from_iter(errors.iter().map(|line| &line["error"]["param"])),
        ["messages[1].content[0]"; 4]
    );
}
