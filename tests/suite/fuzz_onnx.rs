//! Mutates the protobuf fields of ONNX files. Each result must run or be rejected within a timeout, without a panic.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::{Duration, Instant};

use fastrand::Rng;
use phasewright::Result;
use phasewright::import::onnx::Model;
use phasewright::ir::count_elements;
use phasewright::passes::fold;
use phasewright::sim::reference::ReferenceModel;
use prost::encoding::{WireType, decode_key, decode_varint, encode_key};

use crate::harness::{TestDirectory, resolve_repository_path};
use crate::models::{OnnxGraphBuilder, encode_bytes_field, encode_varint_field};

const BOUNDARY_VALUES: [i64; 12] = [0, 1, 2, 3, 7, -1, -2, -5, 1 << 20, 1 << 31, i64::MAX, i64::MIN];
/// A model is imported but not evaluated if one of its values has more elements than this.
const MAX_EVALUATED_ELEMENTS: usize = 1 << 18;

/// A decoded protobuf field: its field number and its value.
#[derive(Clone)]
enum ProtobufField {
    Number(u32, u64),
    Float(u32, [u8; 4]),
    Bytes(u32, Vec<u8>),
    Message(u32, Vec<ProtobufField>),
}

#[test]
fn mutated_models_run_or_are_rejected() {
    let outcome_counts = run_fuzzer(1, |case_count, _| case_count < 200);
    assert!(outcome_counts.iter().all(|&count| count > 0), "{outcome_counts:?}");
}

#[test]
fn reference_evaluates_deep_model_with_long_skip_connection() {
    let names: Vec<_> = ["x".to_owned()].into_iter().chain((1..=20_000).map(|index| format!("h{index}"))).collect();
    let graph = OnnxGraphBuilder::default().with_weights("one", &[1], &[1.0]);
    let graph = names.windows(2).fold(graph, |graph, pair| graph.with_node("Add", &[&pair[0], "one"], &pair[1], &[]));
    let bytes = graph.with_node("Mul", &["h20000", "x"], "y", &[]).encode_model(&[1]);
    let model = Model::from_bytes(bytes, Path::new("deep.onnx")).unwrap();
    let tensors = ["y", "h700", "x", "y"].map(str::to_owned);
    let values = ReferenceModel::new(&model, &[1], &tensors).unwrap().compute_tensors(&[2.0], 1).unwrap();
    assert_eq!(values, [[40_004.0], [702.0], [2.0], [40_004.0]]);
}

/// `FUZZ_FILES` names an optional directory of additional models, and `FUZZ_SEED` overrides the seed.
#[test]
#[ignore = "takes ten minutes"]
fn fuzz_onnx_for_ten_minutes() {
    let seed = std::env::var("FUZZ_SEED").map_or(2, |seed| seed.parse().unwrap());
    println!("rejected, ran: {:?}", run_fuzzer(seed, |_, elapsed| elapsed < Duration::from_secs(600)));
}

/// Fuzzes while `should_continue(case_count, elapsed)` holds, and returns the counts of rejected and evaluated models.
fn run_fuzzer(seed: u64, should_continue: impl Fn(usize, Duration) -> bool) -> [usize; 2] {
    let (directory, mut rng) = (TestDirectory::new(), Rng::with_seed(seed));
    let extra_files =
        std::env::var_os("FUZZ_FILES").into_iter().flat_map(|corpus_directory| fs::read_dir(corpus_directory).unwrap());
    let files = extra_files
        .map(|entry| entry.unwrap().path())
        .chain([resolve_repository_path("examples/delay-line-cnn/model.onnx")]);
    let models: Vec<_> = files.map(|file| parse_fields(&fs::read(file).unwrap()).unwrap()).collect();
    let mut donor_fields = Vec::new();
    models.iter().for_each(|model| collect_donor_fields(model, &mut donor_fields));

    let (start_time, mut outcome_counts) = (Instant::now(), [0; 2]);
    for case_index in (0..).take_while(|&case_index| should_continue(case_index, start_time.elapsed())) {
        let mut model = rng.choice(&models).unwrap().clone();
        (0..1 << rng.u8(..3)).for_each(|_| mutate_fields(&mut model, &donor_fields, &mut rng));
        directory.write_file("model.onnx", encode_fields(&model));
        let case_start_time = Instant::now();
        match catch_unwind(AssertUnwindSafe(|| import_and_evaluate(&directory.path("model.onnx")))) {
            Ok(outcome) if case_start_time.elapsed() < Duration::from_secs(60) => {
                outcome_counts[usize::from(outcome.is_ok())] += 1
            }
            _ => {
                fs::write(concat!(env!("CARGO_TARGET_TMPDIR"), "/panic.onnx"), encode_fields(&model)).unwrap();
                panic!("case {case_index} of seed {seed} panicked or hung: see target/tmp/panic.onnx");
            }
        }
    }
    outcome_counts
}

/// Imports and folds the model at `path`, and evaluates it on one constant sample.
fn import_and_evaluate(path: &Path) -> Result<()> {
    let model = Model::read(path)?;
    let shape: Vec<_> = model.input_shape()?.iter().map(|size| size.unwrap_or(8)).collect();
    let mut graph = model.to_graph(&shape)?;
    if graph.topological_order().iter().any(|&id| count_elements(graph[id].value_type.shape()) > MAX_EVALUATED_ELEMENTS)
    {
        return Ok(());
    }
    fold::run(&mut graph).and(graph.verify())?;
    let tensors: Vec<_> = graph.outputs().iter().filter_map(|&id| graph[id].tensor_name.clone()).collect();
    ReferenceModel::new(&model, &shape, &tensors)?.compute_tensors(&vec![0.5; count_elements(&shape)], 1).map(drop)
}

/// Decodes protobuf fields. A length-delimited value counts as a nested message if it re-encodes to the same bytes.
fn parse_fields(mut bytes: &[u8]) -> Option<Vec<ProtobufField>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        fields.push(match decode_key(&mut bytes).ok()? {
            (tag, WireType::Varint) => ProtobufField::Number(tag, decode_varint(&mut bytes).ok()?),
            (tag, WireType::ThirtyTwoBit) => ProtobufField::Float(tag, bytes.split_off(..4)?.try_into().ok()?),
            (tag, WireType::LengthDelimited) => {
                let length = decode_varint(&mut bytes).ok()? as usize;
                let payload = bytes.split_off(..length)?;
                let message = parse_fields(payload).filter(|fields| encode_fields(fields) == payload);
                message.map_or_else(
                    || ProtobufField::Bytes(tag, payload.to_vec()),
                    |fields| ProtobufField::Message(tag, fields),
                )
            }
            _ => return None,
        });
    }
    Some(fields)
}

fn encode_fields(fields: &[ProtobufField]) -> Vec<u8> {
    let encode_field = |field: &ProtobufField| match field {
        ProtobufField::Number(tag, value) => encode_varint_field(*tag, *value as usize),
        ProtobufField::Float(tag, value) => {
            let mut key = Vec::new();
            encode_key(*tag, WireType::ThirtyTwoBit, &mut key);
            [&key[..], value].concat()
        }
        ProtobufField::Bytes(tag, value) => encode_bytes_field(*tag, value.clone()),
        ProtobufField::Message(tag, fields) => encode_bytes_field(*tag, encode_fields(fields)),
    };
    fields.iter().map(encode_field).collect::<Vec<_>>().concat()
}

/// Appends every field of under 200 bytes to `donor_fields`, from which mutations draw replacements.
fn collect_donor_fields(fields: &[ProtobufField], donor_fields: &mut Vec<ProtobufField>) {
    for field in fields {
        donor_fields.extend((encode_fields(std::slice::from_ref(field)).len() < 200).then(|| field.clone()));
        if let ProtobufField::Message(_, payload) = field {
            collect_donor_fields(payload, donor_fields);
        }
    }
}

/// Deletes, duplicates, replaces or overwrites one random field, usually inside the graph (field 7).
fn mutate_fields(fields: &mut Vec<ProtobufField>, donor_fields: &[ProtobufField], rng: &mut Rng) {
    let get_tag = |(ProtobufField::Number(tag, _)
                   | ProtobufField::Float(tag, _)
                   | ProtobufField::Bytes(tag, _)
                   | ProtobufField::Message(tag, _)): &ProtobufField| *tag;
    let graph_index =
        fields.iter().position(|field| matches!(field, ProtobufField::Message(7, _))).filter(|_| rng.u8(..4) > 0);
    let Some(field_index) = graph_index.or_else(|| rng.choice(0..fields.len())) else { return };
    let boundary_value = BOUNDARY_VALUES[rng.usize(..BOUNDARY_VALUES.len())];
    match (rng.u8(..12), &mut fields[field_index]) {
        (0, _) => drop(fields.remove(field_index)),
        (1, field) => {
            let copy = field.clone();
            fields.insert(field_index, copy);
        }
        (2..=3, field) | (4..=7, field @ ProtobufField::Bytes(..)) => {
            let mut candidates =
                (0..50).filter_map(|_| rng.choice(donor_fields)).filter(|donor| get_tag(donor) == get_tag(field));
            *field = candidates.next().unwrap_or(field).clone();
        }
        (_, ProtobufField::Message(_, payload)) => mutate_fields(payload, donor_fields, rng),
        (_, ProtobufField::Number(_, value)) => *value = boundary_value as u64,
        (_, ProtobufField::Float(_, value)) => {
            *value = [0.0, -1.0, 1e38, f32::NAN, f32::INFINITY][rng.usize(..5)].to_le_bytes()
        }
        (_, ProtobufField::Bytes(_, bytes)) => {
            let start = rng.usize(..bytes.len().div_ceil(8).max(1)) * 8;
            bytes.iter_mut().skip(start).zip(boundary_value.to_le_bytes()).for_each(|(old, new)| *old = new);
        }
    }
}
