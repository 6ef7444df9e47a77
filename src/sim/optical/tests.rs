use faer::Mat;
use fearless_simd::Level;

use super::arithmetic::TileArithmetic;
use crate::backends::mesh::MeshDesign;
use crate::base::units::Loss;
use crate::flow::mesh::{load_chip_process, lower_to_codes};
use crate::ir::schedule::tests::generate_random_stream;
use crate::ir::{Conv, Dense, Graph, Op, PixelStream, Scan, Schedule, count_elements};
use crate::sim::mesh::Simulator;
use crate::spec::DesignSpec;
use crate::spec::design::Delay;

/// Builds a design with one random layer on lossless cores.
fn build_random_design(rng: &mut fastrand::Rng, is_convolution: bool, spec: DesignSpec) -> MeshDesign {
    let (group_count, window) = (rng.usize(1..4), generate_random_stream(rng).window);
    let (output_count, input_count) = if is_convolution {
        (group_count * rng.usize(1..5), [1, 2, 3, 6][rng.usize(..4)] * window.tap_count())
    } else {
        (rng.usize(1..40), rng.usize(1..40))
    };
    let weights = Mat::from_fn(output_count, input_count, |_, _| rng.f64() - 0.5);
    let bias = (0..output_count).map(|_| rng.f64()).collect();
    let (shape, op) = if is_convolution {
        let shape = [&[group_count * input_count / window.tap_count()], &window.input[..]].concat();
        (shape, Op::Conv(Conv { weights, bias, group_count, window }))
    } else {
        (vec![rng.usize(1..4), input_count], Op::Dense(Dense { weights, bias }))
    };
    let mut graph = Graph::new("x", shape).unwrap();
    let layer = graph.add_node("layer", op, &[graph.input()]).unwrap();
    graph.set_outputs(vec![layer]);
    let spec = DesignSpec { fab: Some("ideal".into()), ..spec };
    lower_to_codes(graph, &spec, load_chip_process(&spec).unwrap(), &mut |_, _| ()).unwrap().0
}

/// Returns every SIMD level that this CPU supports.
fn list_simd_levels() -> Vec<Level> {
    let highest_level = Level::new();
    #[cfg(target_arch = "x86_64")]
    let lower_levels = [highest_level.as_avx2().map(Level::Avx2), highest_level.as_sse4_2().map(Level::Sse4_2)];
    #[cfg(not(target_arch = "x86_64"))]
    let lower_levels = [None];
    lower_levels.into_iter().flatten().chain([highest_level, Level::baseline()]).collect()
}

#[test]
fn simd_kernel_matches_reference_arithmetic_bit_for_bit() {
    let mut rng = fastrand::Rng::with_seed(5);
    let mut delay_line_count = 0;
    for case_index in 0..120 {
        let (input_bits, adc_bits) = [(8, 12), (16, 24), (2, 2), (rng.u32(2..=16), rng.u32(2..=24))][case_index % 4];
        let spec = DesignSpec {
            tile: Some(rng.usize(1..if case_index % 2 == 0 { 20 } else { 4 })),
            input_bits: Some(input_bits),
            adc_bits: Some(adc_bits),
            delay: if case_index % 3 == 1 { Delay::Electronic } else { Delay::Auto },
            ..DesignSpec::default()
        };
        let mut design = build_random_design(&mut rng, case_index % 3 > 0, spec);
        if case_index % 5 == 0 {
            // This gain is high enough to clip the ADCs.
            design.hardware.receiver_gain = Loss::from_si(12.0);
        }
        if case_index % 7 < 4 {
            randomise_schedules(&mut rng, &mut design.graph);
        }
        let simulator = Simulator::new(&design).unwrap();
        let arithmetic = TileArithmetic::new(design.core.mode_count(), &design.hardware.converters);
        let (layer, sample_size) = (&simulator.layers()[0], count_elements(design.graph.input_shape()));
        let sample_count = rng.usize(1..if layer.schedule.is_some() { 4 } else { 40 });
        delay_line_count += layer.build_delay_lines().len();
        let mut inputs: Vec<f32> =
            (0..sample_count * sample_size).map(|_| (rng.f32() - 0.5) * 10f32.powi(rng.i32(-3..3))).collect();
        inputs[..sample_size / 2].fill(0.0);

        let mut expected = Vec::new();
        for sample in inputs.chunks(sample_size) {
            let (row_count, vector_count) = (layer.bias.len(), layer.vector_count);
            let compute_output_index = |vector_index, row| {
                if layer.schedule.is_some() {
                    row * vector_count + vector_index
                } else {
                    vector_index * row_count + row
                }
            };
            let mut outputs = vec![0.0; vector_count * row_count];
            (0..vector_count * row_count)
                .for_each(|k| outputs[compute_output_index(k / row_count, k % row_count)] = layer.bias[k % row_count]);
            let accumulate_conversion = |conversion: super::Conversion| {
                let (rows, gains) = layer.rows.tile(conversion.program_index);
                for ((row, &gain), &code) in rows.iter().zip(gains).zip(&conversion.adc_codes) {
                    let Some(row) = row else { continue };
                    outputs[compute_output_index(conversion.vector_index, *row as usize)] +=
                        TileArithmetic::dequantize_code(code, conversion.scale, arithmetic.compute_output_gain(gain));
                }
                Ok(())
            };
            simulator.for_each_conversion(sample, accumulate_conversion).unwrap();
            expected.extend(outputs);
        }
        for level in list_simd_levels() {
            assert_eq!(
                simulator.run_with_simd_level(level, &inputs, sample_count, design.graph.outputs(), None).unwrap()[0],
                expected,
                "case {case_index}"
            );
        }
    }
    assert!(delay_line_count > 5, "some cases must have optical lines");
}

/// Gives each convolution a random scan order and strip count, and in half of the cases a wrong delay and valid time.
fn randomise_schedules(rng: &mut fastrand::Rng, graph: &mut Graph) {
    for id in graph.topological_order() {
        let Op::Delay(schedule) = &mut graph[id].op else { continue };
        let mut stream = PixelStream { scan: Scan::ALL[rng.usize(..2)], ..schedule.stream };
        stream.strips = rng.usize(1..=stream.max_strip_count());
        **schedule = Schedule::new(stream, schedule.line.clone(), String::new());
        if rng.bool() {
            schedule.delays[0] = rng.usize(..2 * stream.symbol_count());
            schedule.valid_times[0] = rng.usize(..2 * stream.symbol_count());
        }
    }
}

#[test]
fn non_finite_input_is_an_error_at_every_simd_level() {
    let design = build_random_design(&mut fastrand::Rng::with_seed(6), false, DesignSpec::default());
    let simulator = Simulator::new(&design).unwrap();
    let mut inputs = vec![1.0; count_elements(design.graph.input_shape())];
    for (level, non_finite_value) in
        list_simd_levels().into_iter().flat_map(|level| [(level, f32::NAN), (level, f32::NEG_INFINITY)])
    {
        inputs[0] = non_finite_value;
        assert!(simulator.run_with_simd_level(level, &inputs, 1, design.graph.outputs(), None).is_err());
    }
}
