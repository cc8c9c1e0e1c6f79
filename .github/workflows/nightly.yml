name: Nightly benchmarks

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  plan:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    outputs:
      matrix: ${{ steps.matrix.outputs.matrix }}
    steps:
      - uses: actions/checkout@v5
      - uses: Swatinem/rust-cache@v2
      - id: matrix
        run: |
          matrix=$(cargo run --locked -p bench-client -- matrix bench-client/workloads)
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"

  benchmark:
    needs: plan
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    env:
      MODEL: ${{ matrix.models }}
      SAVE_TO_PYTORCH_BENCHMARK_FORMAT: "1"
    steps:
      - uses: actions/checkout@v5
      - uses: Swatinem/rust-cache@v2
      - name: Build
        run: |
          cargo build --locked --release -p tealight -p bench-client
          echo "$PWD/target/release" >> "$GITHUB_PATH"
      - name: Measure
        env:
          PLATFORM: ${{ runner.arch == 'ARM64' && 'arm64-cpu' || 'cpu' }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          JOB_ID: ${{ job.check_run_id }}
        run: |
          measure() {
            bench-client --engines bench-client/engines/tealight.toml --select-model "$MODEL" "$@"
          }
          measure --workload "bench-client/workloads/$PLATFORM/serving-tests.json" --cold-start
          nightly="bench-client/workloads/$PLATFORM/nightly-tests.json"
          if grep --quiet --ignore-case --fixed-strings "\"$MODEL\"" "$nightly"; then
            measure --workload "$nightly"
          fi
      - name: Summarise
        if: ${{ !cancelled() }}
        run: find results \( -name benchmark_results.md -o -name nightly_results.md \) -exec cat {} + >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: results-${{ matrix.runner }}-${{ strategy.job-index }}
          path: results
