use tealight_kernels::{Gate, Norm, PANEL_OUTPUTS};

use crate::{assert_close, on_every_cpu, random};

const WIDTHS: [usize; 5] = [2, 14, 16, 50, 576];

#[test]
fn rms_norm_matches_at_any_size() {
    for (width, size) in
        WIDTHS.into_iter().flat_map(|width| [0.0, 1e-20, 1.0, 1e15].map(|size| (width, size)))
    {
        let (gains, rows): (_, Vec<f32>) =
            (random(1, width), random(2, 2 * width).iter().map(|x| x * size).collect());
        let found = on_every_cpu(|cpu| {
            let mut rows = rows.clone();
            cpu.instruction_set().rms_norm(Norm { gains: &gains, epsilon: 1e-5 }, &mut rows);
            rows
        });
        let expected = rows.chunks(width).flat_map(|row| {
            let root = (row.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>() / width as f64 + 1e-5).sqrt();
            row.iter().zip(&gains).map(move |(&x, &gain)| f64::from(x) / root * f64::from(gain))
        });
        assert_close(&found, &expected.collect::<Vec<_>>(), 1e-6);
    }
}

#[test]
fn layer_norm_matches_with_and_without_shifts() {
    for (width, shifted) in WIDTHS.into_iter().flat_map(|width| [(width, 0), (width, width)]) {
        let (gains, shifts) = (random(1, width), random(2, shifted));
        let rows: Vec<f32> = random(3, 2 * width).iter().map(|x| x + 3.0).collect();
        let found = on_every_cpu(|cpu| {
            let mut rows = rows.clone();
            cpu.instruction_set().layer_norm(Norm { gains: &gains, epsilon: 1e-5 }, &shifts, &mut rows);
            rows
        });
        let expected = (0..2 * width).map(|at| {
            let row = || rows[at / width * width..][..width].iter().copied().map(f64::from);
            let mean = row().sum::<f64>() / width as f64;
            let root = (row().map(|x| (x - mean).powi(2)).sum::<f64>() / width as f64 + 1e-5).sqrt();
            let shift = shifts.get(at % width).copied().unwrap_or(0.0);
            (f64::from(rows[at]) - mean) / root * f64::from(gains[at % width]) + f64::from(shift)
        });
        assert_close(&found, &expected.collect::<Vec<_>>(), 1e-5);
    }
}

#[test]
fn rope_pairs_the_halves_of_each_head() {
    for width in WIDTHS {
        let (turns, heads, half) = (random(1, width), random(2, 3 * width), width / 2);
        let found = on_every_cpu(|cpu| {
            let mut heads = heads.clone();
            cpu.instruction_set().rope(&turns, &mut heads);
            heads
        });
        let expected = (0..3 * width).map(|at| {
            let partner = if at % width < half { -heads[at + half] } else { heads[at - half] };
            f64::from(heads[at] * turns[at % half] + partner * turns[half + at % half])
        });
        assert_close(&found, &expected.collect::<Vec<_>>(), 1e-6);
    }
}

#[test]
fn peak_and_sum_see_every_value() {
    for width in WIDTHS {
        let values: Vec<f32> = random(1, width).iter().map(|value| value - 2.0).collect();
        let found =
            on_every_cpu(|cpu| vec![cpu.instruction_set().peak(&values), cpu.instruction_set().sum(&values)]);
        let values = values.iter().copied().map(f64::from);
        assert_close(&found, &[values.clone().fold(f64::MIN, f64::max), values.sum()], 1e-3);
    }
}

#[test]
fn exponentials_are_accurate_and_exact_at_the_ends() {
    let logits: Vec<f32> =
        (0..870).map(|step| -0.1 * step as f32).chain([-88.0, -1e30, f32::NEG_INFINITY]).collect();
    let found = on_every_cpu(|cpu| {
        let mut logits = logits.clone();
        cpu.instruction_set().exponentiate(&mut logits, 0.0, 1.0);
        logits
    });
    let ratios: Vec<f32> =
        (0..870).map(|at| (f64::from(found[at]) / f64::from(logits[at]).exp()) as f32).collect();
    assert_close(&ratios, &[1.0; 870], 4e-7);
    assert_eq!((found[0], &found[870..]), (1.0, &[0.0; 3][..]));
}

#[test]
fn panels_have_their_own_peaks_and_weights() {
    for len in [1, 16, 17, 32, 33, 100] {
        let logits = random(3, len);
        let panels = || logits.chunks(PANEL_OUTPUTS).map(|panel| panel.iter().copied());
        let peaks: Vec<f32> = panels().map(|panel| panel.fold(f32::MIN, f32::max)).collect();
        assert_eq!(on_every_cpu(|cpu| cpu.instruction_set().panel_peaks(&logits)), peaks);
        let weight = |logit: f32| (2.0 * (f64::from(logit) - 1.0)).exp();
        let weights: Vec<f64> = panels().map(|panel| panel.map(weight).sum()).collect();
        assert_close(
            &on_every_cpu(|cpu| cpu.instruction_set().panel_weights(&logits, 1.0, 2.0)),
            &weights,
            1e-5,
        );
    }
}

#[test]
fn gates_and_caps_match_at_any_size() {
    let (values, gates) =
        (random(1, 50), Vec::from_iter(random(2, 50).iter().map(|gate| 200.0 * gate.powi(5))));
    for kind in [Gate::Plain, Gate::Sigmoid, Gate::Silu] {
        let found = on_every_cpu(|cpu| {
            let mut values = values.clone();
            cpu.instruction_set().gate(kind, &gates, &mut values);
            values
        });
        let expected = values.iter().zip(&gates).map(|(&value, &gate)| {
            let (gate, sigmoid) = (f64::from(gate), 1.0 / (1.0 + f64::from(-gate).exp()));
            f64::from(value)
                * if kind == Gate::Plain {
                    gate
                } else if kind == Gate::Silu {
                    gate * sigmoid
                } else {
                    sigmoid
                }
        });
        assert_close(&found, &Vec::from_iter(expected), 5e-5);
    }
    let capped = on_every_cpu(|cpu| {
        let mut values = gates.clone();
        cpu.instruction_set().soft_cap(30.0, 0.5, &mut values);
        values
    });
    assert_close(
        &capped,
        &Vec::from_iter(gates.iter().map(|&value| 30.0 * f64::from(value / 30.0).tanh() + 0.5)),
        2e-5,
    );
}
