//! `bench-client compare`.

use serde_json::json;

use crate::support::Bench;

#[test]
fn compare_takes_each_engines_latest_run() {
    let bench = Bench::new();
    let save = |name: &str, repeat: u32, engine: &str, throughput: f64| {
        let time = format!("2026-01-0{repeat}T00:00:00Z");
        let result = json!({
            "completed": 1, "repeat": repeat, "finished_at": time, "engine": engine, "output_throughput": throughput,
        });
        bench.write(name, result);
    };
    save("old/a.json", 1, "x", 100.0);
    save("old/a_run2.json", 2, "y", 10.0);
    save("new/a.json", 1, "y", 10.0);
    save("new/a_run2.json", 2, "x", 100.0);
    bench.run("compare old new").expect(0);
    save("new/a_run3.json", 3, "x", 50.0);
    assert!(bench.run("compare old new").expect(1).stdout.starts_with("worse   a_run3  output_throughput"));
}

#[test]
fn compare_does_not_take_vllms_zeros_for_speed() {
    let bench = Bench::new();
    bench.write("old.json", json!({"num_prompts": 4, "completed": 4, "mean_ttft_ms": 50.0}));
    bench.write("new.json", json!({"num_prompts": 4, "completed": 0, "mean_ttft_ms": 0.0}));
    let stdout = bench.run("compare old.json new.json").expect(1).stdout;
    assert!(
        stdout.starts_with("worse   new  failed  0 -> 4\nworse   new  mean_ttft_ms  is missing"),
        "{stdout}"
    );
}

#[test]
fn compare_fails_on_what_got_worse_past_the_threshold() {
    let bench = Bench::new();
    let result = |throughput: f64, ttft: f64, failed: u32| {
        json!({
            "completed": 9, "failed": failed, "output_throughput": throughput, "median_ttft_ms": ttft,
        })
    };
    for run in ["a", "b", "c", "gone"] {
        bench.write(&format!("old/{run}.json"), result(100.0, 50.0, 0));
    }
    bench.write("new/a.json", result(90.0, 40.0, 0));
    bench.write("new/b.json", result(80.0, 60.0, 0));
    bench.write("new/c.json", result(100.0, 50.0, 1));
    bench.write("new/table.json", json!([]));
    let expected = "\
better  a  median_ttft_ms  50.00 -> 40.00 (-20.0%)
worse   b  output_throughput  100.00 -> 80.00 (-20.0%)
worse   b  median_ttft_ms  50.00 -> 60.00 (+20.0%)
worse   c  failed  0 -> 1
worse   gone  is missing
6 figures compared, threshold 10%, regressions: 4
";
    assert_eq!(bench.run("compare old new").expect(1).stdout, expected);
    bench.run("compare old old").expect(0);
    bench.run("compare old/a.json new/b.json").expect(1);
    bench.run("compare old/a.json new/b.json --threshold 25").expect(0);
    bench.run("compare old/a.json new/a.json --threshold 5 --metric median_ttft_ms").expect(0);
    bench.run("compare old new --metric misspelt").expect(2);
    bench.run("compare old words").expect(2);
    bench.write("text.json", json!({"completed": "9", "output_throughput": "100"}));
    assert!(bench.run("compare text.json new/a.json").expect(2).stderr.contains("no figure to compare"));
}

#[test]
fn runs_from_flags_are_matched_by_what_they_ran() {
    let bench = Bench::new();
    for (folder, label, prompts) in
        [("old", "a", 2), ("old", "a", 3), ("new", "b", 3), ("new", "b", 2), ("other", "b", 4)]
    {
        // The names differ within one second too.
        let load =
            format!("--num-prompts {prompts} --max-concurrency {prompts} --input-len 8 --output-len 4");
        let load = if label == "b" { load + " --random-prefix-len 0" } else { load };
        bench
            .run(&format!("--base-url $URL --model words {load} --label {label} --result-dir {folder}"))
            .expect(0);
    }
    assert!(
        bench
            .run("compare old new --metric completed --threshold 0")
            .expect(0)
            .stdout
            .starts_with("2 figures")
    );
    assert!(bench.run("compare old other").expect(2).stderr.contains("no run in common"));
}

#[test]
fn a_run_that_does_not_list_its_prompts_flags_is_matched_too() {
    let bench = Bench::new();
    let mut result =
        json!({"completed": 1, "test_kind": "serving", "request_rate": 1, "output_throughput": 9});
    bench.write("old/a-20260101-000000.json", &result);
    result["prompt_flags"] = json!({});
    bench.write("new/a-20260102-000000.json", &result);
    bench.run("compare old new").expect(0);
}

#[test]
fn a_difference_is_real_only_outside_the_intervals() {
    let bench = Bench::new();
    for (folder, figures) in [("old", [90, 100, 110]), ("noisy", [60, 80, 100]), ("slow", [49, 50, 51])] {
        for (name, repeat) in ["a", "a_run2", "a_run3"].into_iter().zip(1..) {
            let result = json!({"completed": 1, "repeat": repeat, "repeat_group": folder, "output_throughput": figures[repeat - 1]});
            bench.write(&format!("{folder}/{name}.json"), result);
        }
    }
    let noise = "noise   a  output_throughput  100.00 ± 24.84 -> 80.00 ± 49.69 (-20.0%)\n";
    assert!(bench.run("compare old noisy").expect(0).stdout.starts_with(noise));
    assert!(!bench.run("compare old slow").expect(1).stderr.contains("--repeat"));
    assert!(bench.run("compare old/a.json slow/a.json").expect(1).stderr.contains("use --repeat"));
}

#[test]
fn runs_of_one_load_are_paired_only_where_that_is_clear() {
    let bench = Bench::new();
    for (folder, models) in [("old", "ab"), ("one_changed", "ac"), ("both_changed", "cd")] {
        for (second, model) in models.chars().enumerate() {
            let result = json!({"completed": 1, "test_kind": "serving", "request_rate": 1, "model_id": model, "output_throughput": 9});
            bench.write(&format!("{folder}/{folder}-20260101-00000{second}.json"), result);
        }
    }
    assert!(bench.run("compare old one_changed").expect(0).stderr.contains(r#"model_id "b" -> "c""#));
    bench.run("compare old both_changed").expect(2);
}
