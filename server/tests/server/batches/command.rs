use std::process::{Output, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::*;
use crate::encoders::all_kinds;
use crate::support::{CHAT, RESPONSES, ask, model_folder};

#[track_caller]
fn assert_ends(command: &mut Command, status: i32, words: &str) {
    let Output { status: found, stdout, stderr } = command.output().unwrap();
    let text = String::from_utf8([stdout, stderr].concat()).unwrap();
    assert!(found.code() == Some(status) && text.contains(words), "{found}: {text}");
}

#[tokio::test]
async fn every_route_gives_what_the_server_gives() {
    let question = json!({"type": "predicate", "name": "cold", "instructions": "Is it about cold?"});
    let long_opening = "Answer in one word. ".repeat(9);
    let mut requests = vec![
        (CHAT, ask("Hi", json!({"temperature": 1, "seed": 3, "n": 2, "logprobs": true})), "choices"),
        (COMPLETIONS, json!({"prompt": ["One", "Two"], "max_tokens": 4, "seed": 1}), "choices"),
        (RESPONSES, json!({"input": "Hi", "max_output_tokens": 16, "temperature": 0}), "output/0/content"),
        ("/v1/decisions", json!({"input": "Ice", "questions": [question]}), "answers"),
        ("/v1/embeddings", json!({"input": ["w1", "w2 w3"]}), "data"),
        ("/v1/rerank", json!({"query": "w1", "documents": ["w2", "w3"]}), "results"),
        ("/classify", json!({"input": "w1"}), "data"),
        ("/tokenize", json!({"prompt": "Hello"}), "tokens"),
        ("/detokenize", json!({"tokens": [400, 500]}), "prompt"),
    ];
    for (thing, logprobs) in [("ice", true), ("fire", true), ("the sun", false), ("snow", false)] {
        let options = json!({"guided_choice": ["very cold", "very hot"], "logprobs": logprobs});
        requests.push((
            CHAT,
            ask(&format!("{long_opening}How is {thing}, would you say?"), options),
            "choices",
        ));
    }
    let folder = tempfile::tempdir().unwrap();
    let (input, out, server) =
        (folder.path().join("input"), folder.path().join("out"), Server::spawn(tealight().args(all_kinds())));
    let lines = requests.iter().enumerate().map(|(n, (url, body, _))| line(n, url, body.clone()));
    fs::write(&input, lines.collect::<String>()).unwrap();
    assert_ends(batch_command(&input, &out).args(all_kinds()), 0, "Answered  13 of 13");

    let output = results(&out, "output.jsonl");
    assert_eq!(output.len(), requests.len());
    for ((url, body, field), line) in requests.into_iter().zip(&output) {
        let (served, field) = (server.post(url, body).await, format!("/{field}"));
        assert_eq!(
            line["response"]["body"].pointer(&field).unwrap(),
            served.pointer(&field).unwrap(),
            "{url}"
        );
    }

    // A route that is added later must be one that a line can name, or else be left out here on purpose.
    fs::write(&input, line("a", "/nowhere", json!({}))).unwrap();
    batch_command(&input, &out.join("again")).output().unwrap();
    let known = results(&out.join("again"), "errors.jsonl")[0]["error"]["message"].to_string();
    let document = server.get_json("/openapi.json").await;
    for (path, _) in
        document["paths"].as_object().unwrap().iter().filter(|(_, item)| item.get("post").is_some())
    {
        assert!(known.contains(&format!(" {path}")), "{path}: {known}");
    }
}

#[test]
fn lines_that_the_routes_refuse_fail_alone() {
    model_folder();
    let refused = [
        (CHAT, ask(&"word ".repeat(9000), json!({})), 400, "context_length_exceeded"),
        (CHAT, ask("Hi", json!({"model": "another"})), 404, "model_not_found"),
        (CHAT, ask("Hi", json!({"stream": true})), 400, "invalid_request"),
        (CHAT, json!("Hi"), 400, "invalid_request"),
        ("/v1/embeddings", json!({"input": "Hi"}), 400, "invalid_request"),
        ("/v1/models", json!({}), 400, "invalid_request"),
    ];
    let folder = tempfile::tempdir().unwrap();
    let (input, out) = (folder.path().join("input"), folder.path().join("out"));
    let lines =
        refused.iter().enumerate().map(|(n, (url, body, ..))| line(format!("bad {n}"), url, body.clone()));
    fs::write(&input, lines.collect::<String>() + &completions(1, 2)).unwrap();
    // A second run of a finished job reports the same.
    for _ in 0..2 {
        assert_ends(&mut batch_command(&input, &out), 3, "Failed    6");
    }
    let errors = results(&out, "errors.jsonl");
    assert_eq!((errors.len(), results(&out, "output.jsonl").len()), (6, 1));
    for ((number, error), (.., status, code)) in (1..).zip(errors).zip(refused) {
        let found = [&error["error"]["line"], &error["response"]["status_code"], &error["error"]["code"]];
        assert_eq!(json!(found), json!([number, status, code]), "{error}");
    }
}

#[test]
fn a_killed_job_goes_on_where_it_stopped() {
    let (folder, lines) = (tempfile::tempdir().unwrap(), completions(4000, 20));
    let (input, out) = (folder.path().join("input"), folder.path().join("out"));
    fs::write(&input, &lines).unwrap();
    let command = |version| {
        let mut command = batch_command(&input, &out);
        command.arg(tiny_model(version));
        command
    };
    for signal in [Signal::KILL, Signal::INT] {
        let (saved, mut process) = (parts(&out).len(), command("v2").stderr(Stdio::null()).spawn().unwrap());
        // Each pause outlasts the interval between saves, so one comes at once, however fast the machine is.
        while parts(&out).len() == saved {
            assert_eq!(process.try_wait().unwrap(), None);
            for (signal, milliseconds) in [(Signal::STOP, 1100), (Signal::CONT, 100)] {
                kill_process(Pid::from_child(&process), signal).unwrap();
                std::thread::sleep(Duration::from_millis(milliseconds));
            }
        }
        kill_process(Pid::from_child(&process), signal).unwrap();
        assert_eq!(process.wait().unwrap().code(), (signal == Signal::INT).then_some(1));
        assert!(!out.join("output.jsonl").exists());
    }
    let saved: Vec<Vec<Value>> =
        parts(&out).iter().map(|part| serde_json::from_slice(&fs::read(part).unwrap()).unwrap()).collect();

    fs::rename(out.join("job.json"), out.join("aside")).unwrap();
    assert_ends(&mut command("v2"), 1, "is not from this job");
    fs::rename(out.join("aside"), out.join("job.json")).unwrap();
    assert_ends(&mut command("v1"), 1, "was begun with another model");
    fs::write(&input, lines.replace("Line 3999", "Line 4000")).unwrap();
    assert_ends(&mut command("v2"), 1, "was begun with another input");
    fs::write(&input, &lines).unwrap();
    assert_ends(&mut command("v2"), 0, "lines in earlier runs");

    let output = results(&out, "output.jsonl");
    assert_eq!((output.len(), answers(&output)), (4000, answers(&undisturbed(&lines))));
    // An answer has a random id, so these were not answered again.
    assert!(saved.concat().iter().all(|entry| output.contains(&entry["output"])));
    assert_eq!(files_under(&out).len(), 4);
}

#[test]
fn a_job_leaves_the_users_own_files() {
    let folder = tempfile::tempdir().unwrap();
    let input = folder.path().join("work/input");
    fs::create_dir(folder.path().join("work")).unwrap();
    fs::write(&input, completions(1, 1)).unwrap();
    assert_ends(batch_command(&input, folder.path()).arg(tiny_model("v2")), 0, "Answered  1 of 1");
    assert!(input.exists());
}

#[test]
fn a_job_that_cannot_run_names_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let (input, out) = (folder.path().join("input"), folder.path().join("out"));
    assert_ends(&mut batch_command(&input, &out), 1, "does not exist");
    assert_ends(&mut batch_command(folder.path(), &out), 1, "not a regular file");
    fs::write(&input, completions(1, 1)).unwrap();
    assert_ends(batch_command(&input, &input).arg(tiny_model("v2")), 1, "Not a directory");
    assert_ends(batch_command(&input, &out).arg(tiny_model("v2")), 0, "Answered  1 of 1");
    fs::remove_file(out.join("output.jsonl")).unwrap();
    assert_ends(batch_command(&input, &out).arg(tiny_model("v2")), 1, "output.jsonl is gone");
}
