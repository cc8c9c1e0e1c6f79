//! Launched engines. The engine is this test binary, started again to run only `engine`.

use std::net::TcpStream;
use std::time::Duration;

use serde_json::{Value, json};

use crate::scripted;
use crate::support::{Bench, interrupt, nightly_test};

#[test]
#[ignore = "not a test: the engine that the tests of this module launch"]
fn engine() {
    let Ok(port) = std::env::var("ENGINE_PORT") else { return };
    let cache = std::path::Path::new(&std::env::var("ENGINE_CACHE").unwrap()).join("warm");
    println!("\nport {port} cache {} setting {:?}", cache.exists(), std::env::var("SETTING").ok());
    std::fs::write(cache, "").unwrap();
    let _server = scripted::serve(scripted::router(Default::default()), port.parse().unwrap());
    std::thread::sleep(Duration::from_secs(120));
}

fn launched(name: &str, more_words: &str) -> String {
    let program = shlex::try_quote(std::env::current_exe().unwrap().to_str().unwrap()).unwrap().into_owned();
    let command =
        Value::from(format!("{program} engines::engine --exact --ignored --nocapture {more_words}"));
    format!(
        "[[engine]]\nname = '{name}'\ncommand = {command}\n\
         env = {{ ENGINE_PORT = '{{port}}', ENGINE_CACHE = '{{cache_dir}}' }}\n"
    )
}

/// The rest of the line that each launch logged, once it is clear that the launch has ended.
fn launches(bench: &Bench, name: &str) -> Vec<String> {
    let log = bench.read(&format!("results/{name}.log"));
    let ended = |(port, rest): (&str, &str)| {
        assert!(TcpStream::connect(format!("127.0.0.1:{port}")).is_err(), "{name} is still running");
        rest.to_owned()
    };
    log.lines().filter_map(|line| line.strip_prefix("port ")?.split_once(' ')).map(ended).collect()
}

#[test]
fn engines_take_turns_and_a_broken_one_stops_no_other() {
    let bench = Bench::new();
    let broken = "[[engine]]\nname = 'broken'\ncommand = '/bin/sh -c \"exit 3\" {port}'\n";
    let remote = format!("[[engine]]\nname = 'remote'\nurl = '{}'\nbackend = 'tgi'\n", bench.server.url);
    bench.write("engines.toml", format!("{}{broken}{remote}", launched("local", "")));
    bench.write("w.json", json!([nightly_test("a", json!([100, "inf"]))]));
    let stderr = bench.run("--workload w.json --engines engines.toml").expect(1).stderr;
    assert!(
        stderr.contains(
            "broken: the engine ended before it was ready (exit status: 3); see results/broken.log"
        ),
        "{stderr}"
    );
    let table = bench.json("results/nightly_results.json");
    let names: Vec<_> = table.as_array().unwrap().iter().map(|row| &row["Test name"]).collect();
    assert_eq!(names, ["local_a_qps_100", "local_a_qps_inf", "remote_a_qps_100", "remote_a_qps_inf"]);
    assert_eq!(launches(&bench, "local").len(), 1);
    assert!(bench.bodies().iter().all(|body| body["inputs"].is_string()));
}

#[test]
fn server_parameters_reach_an_engine_that_asks_for_them() {
    let bench = Bench::new();
    bench.write("engines.toml", launched("e", "{server_args}") + "devices = 2\n");
    let test = |name: &str, tp: u32, skip: &str| {
        let mut test = nightly_test(name, json!(["inf"]));
        test["common_parameters"]["tp"] = json!(tp);
        test["vllm_server_parameters"] = json!({"skip": skip});
        test["server_environment_variables"] = json!({"SETTING": tp});
        test
    };
    bench.write(
        "w.json",
        json!([test("a", 1, "x"), test("same", 1, "x"), test("b", 2, "y; z"), test("big", 4, "x")]),
    );
    let stderr = bench.run("--workload w.json --engines engines.toml").expect(0).stderr;
    assert_eq!(launches(&bench, "e"), ["cache false setting Some(\"1\")", "cache true setting Some(\"2\")"]);
    assert!(
        bench.json("results/e_b_qps_inf.commands")["server_command"]
            .as_str()
            .unwrap()
            .ends_with("--skip 'y; z'")
    );
    assert!(
        stderr.contains("skipped big on e: it needs 4 devices or NUMA nodes, and the engine has 2"),
        "{stderr}"
    );
}

#[test]
fn a_cold_start_is_a_new_process_with_an_empty_cache() {
    let bench = Bench::new();
    bench.write("engines.toml", launched("e", ""));
    bench.run("--engines engines.toml --cold-start small --cold-rounds 2 --memory-mb 2048").expect(0);
    let result = bench.json("results/e_cold_start_small.json");
    assert_eq!(launches(&bench, "e"), ["cache false setting None"; 4]);
    assert_eq!(
        (result["cold"]["requests"].as_array().unwrap().len(), &result["cold"]["output_tokens"]),
        (2, &json!(32))
    );
    assert!(result["cold"]["peak_rss_mb"].as_f64().is_some_and(|mb| (1.0..500.0).contains(&mb)));
    assert!(result["cold"]["start_ms"].is_f64() && result["warm"]["start_ms"].is_null());
    let seconds = result["cold"]["total_ms"].as_f64().unwrap().ceil() / 1000.0;
    assert_eq!(result["cold"]["cost_estimate"]["gb_seconds"], 2.0 * seconds);
}

#[test]
fn a_startup_test_keeps_the_cache_for_its_warm_starts() {
    let bench = Bench::new();
    bench.write("engines.toml", launched("e", ""));
    bench.write(
        "w.json",
        json!([{
            "test_name": "startup_a", "parameters": {"model": "m", "num_iters_cold": 2, "num_iters_warm": 1},
        }]),
    );
    bench.run("--workload w.json --engines engines.toml").expect(0);
    let caches: Vec<_> = launches(&bench, "e").iter().map(|line| line.starts_with("cache true")).collect();
    assert_eq!(caches, [false, false, false, true, true]);
    let result = bench.json("results/e_startup_a.json");
    assert_eq!(result["cold_startup_times"].as_array().unwrap().len(), 2);
    assert_eq!(result["avg_warm_startup_time"], result["warm_startup_times"][0]);
}

#[test]
fn ctrl_c_stops_the_engine() {
    let bench = Bench::new();
    bench.write("engines.toml", launched("e", ""));
    bench.write("w.json", json!([nightly_test("a", json!(["inf", 0.01]))]));
    let command = bench.command("--workload w.json --engines engines.toml");
    interrupt(command, || bench.path("results/e_a_qps_inf.json").exists()).expect(130);
    assert_eq!(launches(&bench, "e").len(), 1);
}

#[test]
fn repeats_alternate_the_engines_and_every_run_has_a_cost() {
    let bench = Bench::timed(5, 5);
    let engine = |name| {
        format!(
            "[[engine]]\nname = '{name}'\nurl = '{}'\nparameters = {{ served_model_name = '{name}' }}\n",
            bench.server.url
        )
    };
    bench.write("engines.toml", engine("a") + &engine("b"));
    let flags = "--model words --input-len 8 --output-len 4 --num-prompts 1 --result-filename run";
    let stdout =
        bench.run(&format!("--engines engines.toml {flags} --repeat 2 --memory-mb 2048")).expect(0).stdout;
    let bodies = bench.bodies();
    assert_eq!(Vec::from_iter(bodies.iter().map(|body| &body["model"])), ["a", "b", "a", "b"]);
    assert!(bodies[0]["prompt"] == bodies[1]["prompt"] && bodies[0]["prompt"] != bodies[2]["prompt"]);
    assert_eq!(stdout.lines().filter(|line| line.contains(" ± ")).count(), 2, "{stdout}");

    let result = bench.json("results/b_run_run2.json");
    let expected = result["mean_e2el_ms"].as_f64().unwrap() * 2.0 * 0.000_016_666_7 + 0.0002;
    assert!(
        (result["cost_estimate"]["dollars_per_thousand_requests"].as_f64().unwrap() - expected).abs() < 1e-9
    );
    let report = bench.read("results/report.html");
    assert!(report.contains("M output tokens") && report.contains("one request at a time"));
}

#[test]
fn the_servers_tokenizer_stands_in_for_a_missing_one() {
    let bench = Bench::new();
    bench.run("--base-url $URL --input-len 40 --output-len 2 --num-prompts 2").expect(0);
    let prompts =
        Vec::from_iter(bench.bodies().iter().map(|body| body["prompt"].as_str().unwrap().to_owned()));
    assert!(prompts[0].len() == 40 && prompts[1].len() == 40 && prompts[0] != prompts[1], "{prompts:?}");
    bench.run("--base-url $URL --input-len 40 --tokenizer absent").expect(1);

    let broken = "[[engine]]\nname = 'broken'\ncommand = '/no-such-program {port}'\n";
    bench.write(
        "engines.toml",
        format!(
            "{broken}[[engine]]\nname = 'up'\nurl = '{}'\nparameters.served_model_name = 'listed'\n",
            bench.server.url
        ),
    );
    let stderr =
        bench.run("--engines engines.toml --model absent --input-len 8 --num-prompts 1").expect(1).stderr;
    assert!(stderr.contains("/no-such-program") && !stderr.contains("skipped"), "{stderr}");
}
