//! Chooses a planned chip's codes, for its die and its calibration data.

use rayon::prelude::*;

use crate::backends::mesh::MeshDesign;
use crate::base::error::{Result, Violation};
use crate::flow::design::Design;
use crate::import::data::{Dataset, SampleBatch};
use crate::ir::NodeId;
use crate::optics::{CoreOptics, Die};
use crate::passes::quantize::{self, CalibrationMoments, InputMoments, Quantizer, TilePanel};
use crate::passes::{self, PassObserver};
use crate::report::Summary;
use crate::sim::batches;
use crate::sim::link_budget::{accumulate_rounding_errors, predict_converter_error};
use crate::sim::mesh::Simulator;
use crate::spec::DesignSpec;
use crate::spec::design::{Converters, Limits, Rounding};

/// The approximate maximum number of input vectors in a layer's statistics, spread over samples and positions.
const MAX_CALIBRATION_VECTORS: usize = 1 << 15;
/// Two data sets are scaled differently if the ratio of their RMS values exceeds this factor.
const MAX_RMS_RATIO: f64 = 3.0;
/// The number of samples that an RMS value is computed from.
const RMS_SAMPLE_COUNT: usize = 64;
/// Converters whose quantization error is negligible, so that calibration measures the model's own activations.
const HIGH_RESOLUTION_CONVERTERS: Converters = Converters { phase_bits: 24, input_bits: 16, adc_bits: 24 };

/// With fewer bits than this, the rounding of phases can decide the verdict.
const MIN_FINE_PHASE_BITS: u32 = 12;

/// Converts the design's phases to codes. Returns the largest weight error of a layer if the chip is measured or
/// non-ideal, or if the codes are coarse and no test data will verify them.
pub(crate) fn choose_codes(
    design: &mut MeshDesign,
    spec: &DesignSpec,
    observer: PassObserver<'_>,
) -> Result<Option<f64>> {
    let source = spec.data.calibration_source().filter(|_| spec.rounding == Rounding::Best);
    let open_dataset = |source| Dataset::open(&source, &spec.data.preprocessing());
    let calibration = source.map(|source| collect_input_moments(design, &mut open_dataset(source)?)).transpose()?;

    let (chip, intended) = (
        design.hardware.build_nominal_parameters(&design.core, &design.wiring)?.build_chip_model(&design.die),
        CoreOptics::new_ideal(&design.core),
    );
    let quantizer = Quantizer {
        chip: &chip,
        intended_optics: &intended,
        rounding: spec.rounding,
        calibration: calibration.as_ref(),
    };
    // Calibration changes weights deliberately, so the weight error is not computed after it.
    let is_unverified = spec.data.test.is_none() && design.hardware.converters.phase_bits < MIN_FINE_PHASE_BITS;
    let needs_weight_error = design.hardware.for_one_die || chip.nominal.needs_correction() || is_unverified;
    let unquantized_graph = (needs_weight_error && calibration.is_none()).then(|| design.graph.clone());
    passes::choose_codes(&mut design.graph, &quantizer, observer)?;
    unquantized_graph
        .map(|unquantized_graph| quantize::compute_weight_error(&unquantized_graph, &design.graph, &quantizer))
        .transpose()
}

/// Stands in for the output error where there is no test data. Each layer is taken to have the worst layer's
/// `weight_error`, which together with the converters' error must stay within `max_output_error`.
pub(crate) fn check_rounding(
    design: &MeshDesign,
    weight_error: Option<f64>,
    limits: &Limits,
) -> Result<Option<Violation>> {
    let Some(weight_error) = weight_error else { return Ok(None) };
    let layer_errors = vec![weight_error; design.graph.optical_layers()?.len()];
    let output_error = accumulate_rounding_errors(design, &layer_errors).hypot(predict_converter_error(design)?);
    let [weight_percent, output_percent, limit_percent] =
        [weight_error, output_error, limits.max_output_error()].map(|fraction| 100.0 * fraction);
    let message = format!(
        "on this chip a layer's weights are off by {weight_percent:.2}%, which predicts an output error of \
         {output_percent:.2}%; the limit is {limit_percent:.2}%"
    );
    Ok((output_percent > limit_percent).then(|| Violation::new("weight-error", message)))
}

/// Checks a written design on its calibration samples. Without test data, they replace it. With test data, reports
/// whether a difference in scale between the two data sets explains a failure.
pub(crate) fn check_calibration_samples(
    design: &Design,
    spec: &DesignSpec,
    summary: &Summary,
) -> Result<Vec<Violation>> {
    let Some(source) = &spec.data.calibration_source().filter(|_| spec.rounding == Rounding::Best) else {
        return Ok(Vec::new());
    };
    let compute_rms = |source| -> Result<f64> {
        let values =
            design.open_dataset(source)?.next_batch(RMS_SAMPLE_COUNT)?.map(|batch| batch.values).unwrap_or_default();
        Ok((values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>() / values.len() as f64).sqrt())
    };
    let messages = match &spec.data.test {
        None if design.faults.is_empty() => {
            let violations = design.compute_summary(Some(source), &spec.limits)?.violations().to_vec();
            violations.iter().map(|violation| format!("on the calibration samples, {}", violation.message)).collect()
        }
        Some(test_source) if !summary.passed() => {
            let ratio = compute_rms(source)? / compute_rms(test_source)?;
            let message =
                format!("the calibration samples are {ratio:.3} times the size of the test samples: scale both alike");
            Vec::from_iter((ratio.max(ratio.recip()) > MAX_RMS_RATIO).then_some(message))
        }
        _ => Vec::new(),
    };
    Ok(messages.into_iter().map(|message| Violation::new("calibration", message)).collect())
}

/// Simulates `data` on an ideal chip, and returns the moments of each optical layer's inputs.
fn collect_input_moments(design: &MeshDesign, data: &mut Dataset) -> Result<CalibrationMoments> {
    data.fit_static_shape(design.graph.input_shape())?;
    let mut ideal_design = MeshDesign { die: Die::new(), ..design.clone() };
    ideal_design.hardware.converters = HIGH_RESOLUTION_CONVERTERS;
    ideal_design.hardware.paths.couplers.iter_mut().for_each(|stage| stage.fill(0));
    let (paths, process) = (&ideal_design.hardware.paths, &ideal_design.hardware.process);
    ideal_design.hardware.receiver_gain =
        paths.compute_max_loss(&design.core, process.waveguide.loss, process.coupler.loss);
    let (chip, intended) = (
        ideal_design
            .hardware
            .build_nominal_parameters(&design.core, &design.wiring)?
            .build_chip_model(&ideal_design.die),
        CoreOptics::new_ideal(&design.core),
    );
    let quantizer =
        Quantizer { chip: &chip, intended_optics: &intended, rounding: Rounding::Nearest, calibration: None };
    quantize::run(&mut ideal_design.graph, &quantizer)?;

    let (simulator, sample_count) = (Simulator::new(&ideal_design)?, data.sample_count());
    let (layers, sources): (_, Vec<NodeId>) =
        (simulator.layers(), simulator.layers().iter().map(|layer| layer.source).collect());
    let select_vectors = |batch: &SampleBatch| {
        let selected_vectors =
            layers.iter().zip(simulator.run(&batch.values, batch.sample_count, &sources)?).map(|(layer, values)| {
                let (selected_fraction, mut selected_vectors) =
                    (MAX_CALIBRATION_VECTORS as f64 / (sample_count * layer.vector_count) as f64, Vec::new());
                for (sample_index, sample) in
                    (batch.first_index..).zip(values.chunks(values.len() / batch.sample_count))
                {
                    // Multiples of the golden ratio do not alias with the row length of any image.
                    let is_selected = |vector_index: &usize| {
                        ((sample_index * layer.vector_count + vector_index) as f64 * 0.618_033_988_749_895).fract()
                            < selected_fraction
                    };
                    let vectors = layer.extract_input_vectors(sample);
                    (0..layer.vector_count).filter(is_selected).for_each(|vector_index| {
                        selected_vectors.extend(&vectors[vector_index * layer.input_count..][..layer.input_count])
                    });
                }
                selected_vectors
            });
        Ok(selected_vectors.collect::<Vec<Vec<f32>>>())
    };
    let mut moments: Vec<Vec<InputMoments>> = layers
        .iter()
        .map(|layer| TilePanel::partition_tiles(layer.columns, layer.rows).into_iter().map(InputMoments::new).collect())
        .collect();
    batches::for_each_batch(data, simulator.compute_batch_size(), select_vectors, |selected_vectors| {
        (&mut moments, layers, selected_vectors).into_par_iter().for_each(|(panels, layer, vectors)| {
            panels
                .par_iter_mut()
                .for_each(|panel| vectors.chunks(layer.input_count).for_each(|vector| panel.add_vector(vector)));
        });
        Ok(())
    })?;
    Ok(layers.iter().map(|layer| layer.detect).zip(moments).collect())
}
