//! Mutates the records of GDSII files. Checking each result must give a verdict or an error, without a panic.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use fastrand::Rng;
use phasewright::flow::Design;

use crate::harness::TestDirectory;

const XY_RECORD_TYPE: u8 = 0x10;
const BOUNDARY_VALUES: [i32; 9] = [0, 1, -1, 0x7fff, 0x1_0000, 999_999_999, -999_999_999, i32::MAX, i32::MIN];

#[test]
fn mutated_layouts_get_a_verdict_or_are_rejected() {
    let outcome_counts = run_fuzzer(1, |case_count, _| case_count < 40);
    assert!(outcome_counts[1] > 0 && outcome_counts[2] > 0, "{outcome_counts:?}");
}

/// `FUZZ_FILES` names an optional directory of additional layouts, and `FUZZ_SEED` overrides the seed.
#[test]
#[ignore = "takes ten minutes"]
fn fuzz_gdsii_for_ten_minutes() {
    let seed = std::env::var("FUZZ_SEED").map_or(2, |seed| seed.parse().unwrap());
    println!("passed, failed, rejected: {:?}", run_fuzzer(seed, |_, elapsed| elapsed < Duration::from_secs(600)));
}

/// Fuzzes while `should_continue(case_count, elapsed)` holds. Returns the counts of passed, failed and rejected layouts.
fn run_fuzzer(seed: u64, should_continue: impl Fn(usize, Duration) -> bool) -> [usize; 3] {
    let directory = TestDirectory::with_layer(2, 2);
    directory.run_command("compile model.onnx --out design", 0);
    let (layout, mut rng) = (directory.path("design/chip.gds"), Rng::with_seed(seed));
    let compiled_records = split_records(&fs::read(&layout).unwrap());
    let files =
        std::env::var_os("FUZZ_FILES").into_iter().flat_map(|corpus_directory| fs::read_dir(corpus_directory).unwrap());
    let corpus: Vec<_> = files.map(|entry| split_records(&fs::read(entry.unwrap().path()).unwrap())).collect();

    let (start_time, mut outcome_counts, mut max_duration) = (Instant::now(), [0; 3], Duration::ZERO);
    for case_index in (0..).take_while(|&case_index| should_continue(case_index, start_time.elapsed())) {
        let mut records = rng.choice(&corpus).filter(|_| rng.u8(..8) > 0).unwrap_or(&compiled_records).clone();
        (0..1 << rng.u8(..4)).for_each(|_| mutate_records(&mut records, &mut rng));
        fs::write(&layout, records.concat()).unwrap();
        let case_start_time = Instant::now();
        let Ok(outcome) = catch_unwind(AssertUnwindSafe(|| Design::open_and_check(&directory.path("design"), &[])))
        else {
            fs::write(concat!(env!("CARGO_TARGET_TMPDIR"), "/panic.gds"), records.concat()).unwrap();
            panic!("case {case_index} of seed {seed} panicked: see target/tmp/panic.gds");
        };
        outcome_counts[outcome.map_or(2, |(_, verdict)| usize::from(!verdict.passed))] += 1;
        if case_start_time.elapsed() > max_duration {
            max_duration = case_start_time.elapsed();
            fs::write(concat!(env!("CARGO_TARGET_TMPDIR"), "/slowest.gds"), records.concat()).unwrap();
        }
    }
    println!("the slowest case took {max_duration:?}: see target/tmp/slowest.gds");
    outcome_counts
}

/// Splits a GDSII stream into its records, each with its header.
fn split_records(mut bytes: &[u8]) -> Vec<Vec<u8>> {
    let read_record = || {
        let length = usize::from(u16::from_be_bytes(*bytes.first_chunk()?));
        bytes.split_off(..length).filter(|record| record.len() >= 4).map(<[u8]>::to_vec)
    };
    std::iter::from_fn(read_record).collect()
}

fn encode_record(record_type: u8, data: &[u8]) -> Vec<u8> {
    [&(data.len() as u16 + 4).to_be_bytes()[..], &[record_type, 0], data].concat()
}

/// Applies one random mutation. Most mutations keep the file well formed, so that the geometry code runs.
fn mutate_records(records: &mut Vec<Vec<u8>>, rng: &mut Rng) {
    let choose_record_index = |rng: &mut Rng, record_types: &[u8]| {
        let indices: Vec<_> = (0..records.len()).filter(|&index| record_types.contains(&records[index][2])).collect();
        rng.choice(indices).unwrap_or(0)
    };
    let [first_index, second_index] = [(); 2].map(|()| rng.usize(..records.len()));
    let generate_integer =
        |rng: &mut Rng| if rng.bool() { BOUNDARY_VALUES[rng.usize(..9)] } else { rng.i32(..) >> rng.u8(..32) };
    // Generates an excess-64 real: usually near 1, and otherwise with any exponent.
    let generate_real = |rng: &mut Rng| {
        (rng.u64(..) >> 8 | u64::from(if rng.u8(..8) > 0 { rng.u8(0x3f..0x44) } else { rng.u8(..) }) << 56)
            .to_be_bytes()
    };
    match rng.u8(..16) {
        0 => {
            let byte_index = rng.usize(..records[first_index].len());
            records[first_index][byte_index] = rng.u8(..);
        }
        1 => records.swap(first_index, second_index),
        2 => records[first_index] = encode_record(rng.u8(..0x3c), &vec![rng.u8(..); 2 * rng.usize(..13)]),
        // Copy one cell name or layer number over another.
        3 | 4 => {
            let record_types: &[u8] = if rng.bool() { &[0x12] } else { &[0x0d] };
            let [source_index, target_index] = [(); 2].map(|()| choose_record_index(rng, record_types));
            records[target_index] = records[source_index].clone();
        }
        // Delete or duplicate an element.
        5 | 6 => {
            let start = choose_record_index(rng, &[0x08, 0x09, 0x0a, 0x0b]);
            let end = (start..records.len() - 1).find(|&index| records[index][2] == 0x11).unwrap_or(start);
            let element: Vec<_> = records.drain(start..=end).collect();
            records.splice(start..start, std::iter::repeat_n(element, 2 * rng.usize(..2)).flatten());
        }
        // Convert a polygon to a path.
        7 | 8 => {
            let start = choose_record_index(rng, &[0x08]);
            let width_records =
                [0x0f, 0x30, 0x31].map(|record_type| encode_record(record_type, &generate_integer(rng).to_be_bytes()));
            let header_records = [encode_record(0x09, &[]), encode_record(0x21, &[0, [0, 1, 2, 4][rng.usize(..4)]])];
            records.splice(start..=start, header_records.into_iter().chain(width_records));
        }
        // Magnify or rotate a cell reference, or (in the next arm) convert it to an array.
        9 | 10 => {
            let name_index = choose_record_index(rng, &[0x12]);
            records.insert(name_index + 1, encode_record(0x1b + rng.u8(..2), &generate_real(rng)));
        }
        11 => {
            let start = choose_record_index(rng, &[0x0a]);
            let counts = [(); 2].map(|()| (rng.u16(..) >> rng.u8(6..16)).to_be_bytes());
            let spans = [(); 4].map(|()| generate_integer(rng).to_be_bytes());
            records.splice(
                start..=start,
                [
                    encode_record(0x0b, &[]),
                    encode_record(0x13, counts.as_flattened()),
                    encode_record(XY_RECORD_TYPE, spans.as_flattened()),
                ],
            );
        }
        _ => {
            let record_index = choose_record_index(rng, &[XY_RECORD_TYPE, 0x03]);
            let (words, _) = records[record_index][4..].as_chunks_mut::<4>();
            if let Some(index) = rng.choice(0..words.len()) {
                let original = i32::from_be_bytes(words[index]);
                let copied_word = i32::from_be_bytes(words[(index + 2 * rng.usize(..4)) % words.len()]);
                words[index] = [generate_integer(rng), original.wrapping_add(rng.i32(-600..600)), copied_word]
                    [rng.usize(..3)]
                .to_be_bytes();
            }
        }
    }
}
