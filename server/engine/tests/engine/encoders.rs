//! Each encoder family against transformers and sentence-transformers, on the models of `tests/encoders/make.py`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use tealight_engine::WeightPrecision::{F32, Q8};
use tealight_engine::*;

const CASES: [&str; 9] = [
    "bert-dense",
    "bert-reranker",
    "distilbert-classifier",
    "roberta-labels",
    "xlm-roberta",
    "mpnet",
    "modernbert",
    "modernbert-reranker",
    "qwen3",
];
const SEPARATOR: u32 = 2;

#[derive(Deserialize)]
struct Reference {
    tokens: Vec<Vec<u32>>,
    outputs: Vec<Vec<f32>>,
}

struct Case {
    folder: PathBuf,
    design: Design,
    reference: Reference,
}

impl Case {
    fn named(name: &str) -> Self {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/encoders").join(name);
        let read = |file: &&str| Some((file.to_string(), fs::read_to_string(folder.join(file)).ok()?));
        let design = Design::from_files(&BTreeMap::from_iter(Design::FILES.iter().filter_map(read))).unwrap();
        let reference = serde_json::from_str(&read(&"reference.json").unwrap().1).unwrap();
        Self { folder, design, reference }
    }

    fn packed(&self, precision: WeightPrecision) -> tempfile::NamedTempFile {
        let mut weights = Safetensors::open(&[self.folder.join("model.safetensors")]).unwrap();
        for module in self.design.encoder().unwrap().module_folders() {
            weights =
                weights.with_module(module, &self.folder.join(module).join("model.safetensors")).unwrap();
        }
        let mut file = tempfile::NamedTempFile::new().unwrap();
        self.design.pack(&weights, &Rounding::new(precision), &mut file, &|_| {}).unwrap();
        assert_eq!(file.as_file().metadata().unwrap().len(), self.design.packed_size(precision));
        assert_eq!(Design::of_pack(file.path()).unwrap(), (self.design.clone(), precision));
        file
    }

    fn inputs(&self) -> Vec<EncoderInput> {
        let input = |tokens: &Vec<u32>| {
            let mut input = EncoderInput::new(tokens.clone());
            input.second_segment = tokens.iter().position(|&id| id == SEPARATOR).map(|at| at + 1);
            input
        };
        self.reference.tokens.iter().map(input).collect()
    }
}

fn start(pack: &tempfile::NamedTempFile, set: InstructionSet, threads: usize) -> Encoder {
    Encoder::start_on(Compute::new(set, threads).unwrap(), EncoderModel::open(pack.path()).unwrap()).unwrap()
}

fn wait<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(work)
}

fn length(values: impl Iterator<Item = f32>) -> f32 {
    values.map(|value| value * value).sum::<f32>().sqrt()
}

#[test]
fn every_family_matches_its_reference() {
    for name in CASES {
        let case = Case::named(name);
        let config = case.design.encoder().unwrap();
        for (precision, limit) in [(F32, 5e-5), (Q8, 0.08)] {
            let encoder = start(&case.packed(precision), InstructionSet::fastest(), 2);
            for (ours, theirs) in
                wait(encoder.encode(case.inputs())).unwrap().iter().zip(&case.reference.outputs)
            {
                let is_normalised = config.role == Role::Embedding && config.normalises;
                let scale = if is_normalised { length(ours.iter().copied()) } else { 1.0 };
                let error = length(ours.iter().zip(theirs).map(|(ours, theirs)| ours / scale - theirs));
                assert_eq!((ours.len(), theirs.len()), (config.outputs(), config.outputs()));
                assert!(
                    error < limit * length(theirs.iter().copied()).max(1.0),
                    "{name} at {precision}: {error}"
                );
            }
        }
    }
}

#[test]
fn an_input_has_the_same_bits_in_any_company() {
    for (name, precision) in CASES.into_iter().zip([Q8, Q8, F32].into_iter().cycle()) {
        let case = Case::named(name);
        let (pack, inputs) = (case.packed(precision), case.inputs());
        let encoder = start(&pack, InstructionSet::fastest(), 1);
        let alone = Vec::from_iter(
            inputs.iter().flat_map(|input| wait(encoder.encode(vec![input.clone()])).unwrap()),
        );
        for (set, threads) in InstructionSet::available().zip([3, 2, 5, 4]) {
            let encoder = start(&pack, set, threads);
            let orders = [vec![3, 0, 1, 2], vec![2, 1, 2, 0, 2, 2, 1, 2, 2], vec![1]];
            std::thread::scope(|scope| {
                for order in orders {
                    let (encoder, asked) =
                        (&encoder, Vec::from_iter(order.iter().map(|&index| inputs[index].clone())));
                    let expected = Vec::from_iter(order.iter().map(|&index| alone[index].clone()));
                    scope.spawn(move || {
                        assert_eq!(wait(encoder.encode(asked)).unwrap(), expected, "{name}, {set:?}")
                    });
                }
            });
        }
    }
}

#[test]
fn an_input_that_the_model_cannot_read_is_refused() {
    let encoder = start(&Case::named("mpnet").packed(Q8), InstructionSet::fastest(), 1);
    let refusal = |tokens| {
        wait(encoder.encode(vec![EncoderInput::new(vec![0]), EncoderInput::new(tokens)])).unwrap_err()
    };
    assert_eq!(refusal(vec![]), EncodeError::Length { index: 1, tokens: 0, limit: 300 });
    assert_eq!(refusal(vec![0; 301]), EncodeError::Length { index: 1, tokens: 301, limit: 300 });
    assert_eq!(refusal(vec![45]), EncodeError::UnknownToken { index: 1, id: 45 });
}
