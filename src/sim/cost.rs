//! The cost of a mesh design in area, loss, power and time. Digital ops are not counted.

use rayon::prelude::*;
use serde::Serialize;

use super::link_budget::predict_noise_error;
use crate::backends::mesh::{ChipHardware, HeaterPower, MeshDesign};
use crate::base::error::Result;
use crate::base::units::{Energy, Length, Loss, Power};
use crate::ir::timeline::{CoreProgramCounts, TimingOverheads};
use crate::ir::{ModeAssignments, Op, OpticalLayer, PerTile};
use crate::optics::{MeshKind, PhaseShifterModel};
use crate::spec::signoff::Budgets;

/// The device counts, area, loss, power and timing of a chip.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ChipCost {
    /// The core architecture.
    pub mesh: MeshKind,
    /// The number of cores.
    pub cores: usize,
    /// The number of modes of a core.
    pub modes: usize,
    /// The number of programs.
    pub programs: usize,
    /// The number of MZIs, attenuators included.
    pub mzis: usize,
    /// The number of couplers.
    pub couplers: usize,
    /// The number of waveguide crossings.
    pub crossings: usize,
    /// The number of heaters, trim heaters included.
    pub heaters: usize,
    /// The chip area, or `None` if the layout could not be drawn.
    pub area_mm2: Option<f64>,
    /// The loss of the worst path from fibre to fibre or photodiode, with the attenuators open.
    pub loss_db: f64,
    /// The part of `loss_db` in the lossiest optical delay line, in excess of an equal split.
    pub delay_loss_db: f64,
    /// The total length of all optical delay lines.
    pub delay_length_mm: f64,
    /// The ADC resolution that remains after shot and amplifier noise, for a single symbol.
    pub effective_bits: f64,
    /// The maximum number of times that any layer sends each symbol.
    pub symbol_repeats: u32,
    /// The output error that the link budget predicts from receiver noise and the settling residual.
    pub noise_error: f64,
    /// The optical power of all cores: inputs, pilot tones and local oscillators.
    pub optical_power_w: f64,
    /// The heater power of a fabricated die after calibration, with each core at the mean of its programs.
    pub heater_power_w: f64,
    /// The heater power with each core at its highest-power program.
    pub peak_heater_power_w: f64,
    /// The delay after a program is loaded; 0 if every program stays loaded.
    pub reprogramming_s: f64,
    /// The latency of a single sample.
    pub latency_s: f64,
    /// The throughput with `system.batch` samples per program load.
    pub inferences_per_s: f64,
    /// The energy of heaters, light and converters for one sample of a batch.
    pub energy_per_inference_j: f64,
    /// The cost of each optical layer.
    pub layers: Vec<LayerCost>,
}

/// The cost of one optical layer.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct LayerCost {
    /// The layer's name.
    pub layer: String,
    /// The number of the layer's programs.
    pub programs: usize,
    /// The number of vectors that each program processes per sample.
    pub vectors: usize,
    /// How many times each symbol is sent.
    pub symbol_repeats: u32,
    /// The heater power of one core, averaged over the layer's programs.
    pub heater_power_w: f64,
    /// The time that one sample spends in the layer.
    pub latency_s: f64,
}

/// One metric of a design and its budget. The budget is exceeded if `value` is greater than `limit`.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct BudgetUsage {
    pub(crate) rule: &'static str,
    pub(crate) value: f64,
    pub(crate) limit: f64,
    /// Whether `value` varies slightly with the trained weights.
    pub(crate) depends_on_weights: bool,
    /// The violation message, which is set even if the budget is met.
    pub(crate) message: String,
}

impl ChipCost {
    /// Returns the usage of each budget in `budgets` that is set and needs no layout.
    pub(crate) fn compute_budget_usage(&self, budgets: &Budgets) -> Vec<BudgetUsage> {
        let (loss, power) = (Loss::from_si(self.loss_db), Power::from_si(self.peak_heater_power_w));
        let (length, energy) =
            (Length::from_si(self.delay_length_mm / 1e3), Energy::from_si(self.energy_per_inference_j));
        let Self { programs: program_count, mzis: mzi_count, effective_bits: bits, .. } = *self;
        let make_usage =
            |rule, [value, limit]: [f64; 2], description: String, max: &dyn std::fmt::Display| BudgetUsage {
                rule,
                value,
                limit,
                depends_on_weights: matches!(rule, "heater-power" | "energy"),
                message: format!("{description}, more than {max}"),
            };
        let usages = [
            budgets.max_loss.map(|max| {
                make_usage("loss", [loss, max].map(Loss::si), format!("the worst path loses {loss:.4}"), &max)
            }),
            budgets.max_heater_power.map(|max| {
                make_usage(
                    "heater-power",
                    [power, max].map(Power::si),
                    format!("the heaters draw up to {power:.4}"),
                    &max,
                )
            }),
            budgets.max_programs.map(|max| {
                make_usage(
                    "programs",
                    [program_count as f64, max as f64],
                    format!("the model takes {program_count} programs"),
                    &max,
                )
            }),
            budgets.max_mzis.map(|max| {
                make_usage("mzis", [mzi_count as f64, max as f64], format!("the chip has {mzi_count} MZIs"), &max)
            }),
            budgets.max_delay_length.map(|max| {
                make_usage(
                    "delay-length",
                    [length, max].map(Length::si),
                    format!("the delay lines measure {length:.4}"),
                    &max,
                )
            }),
            budgets.max_energy.map(|max| {
                make_usage("energy", [energy, max].map(Energy::si), format!("an inference takes {energy:.4}"), &max)
            }),
            // For a lower bound, `value` and `limit` are swapped.
            budgets.min_effective_bits.map(|min| BudgetUsage {
                message: format!("noise leaves {bits:.2} effective bits, fewer than {min}"),
                ..make_usage("effective-bits", [min, bits], String::new(), &min)
            }),
        ];
        usages.into_iter().flatten().collect()
    }

    /// Computes the cost of `design`.
    pub(crate) fn new(design: &MeshDesign) -> Result<Self> {
        let (ChipHardware { cores: core_count, modes: mode_count, system, .. }, layers) =
            (&design.hardware, design.graph.optical_layers()?);
        let (period, batch_size) = (system.symbol_rate.si().recip(), f64::from(system.batch));
        let (TimingOverheads { settling_periods: settling, propagation_periods: flight_time }, loads) =
            (design.compute_overheads(), CoreProgramCounts::new(&layers));
        let spans = design.compute_timeline(&layers);

        let powers = compute_tile_powers(design, &layers)?;
        let mut powers_by_core = vec![Vec::new(); *core_count];
        for (layer, powers) in layers.iter().zip(&powers) {
            layer.cores.iter().zip(powers).for_each(|(&core, &power)| powers_by_core[core as usize].push(power));
        }
        let is_reprogrammed = loads.has_reprogrammed_core();
        // If every program stays loaded, the layers are pipelined over successive samples.
        let times = layers
            .iter()
            .map(|layer| loads.compute_busy_periods(layer, settling, batch_size))
            .map(|(load_time, compute_time)| (load_time + compute_time) / batch_size);
        let interval = period
            * if is_reprogrammed {
                times.map(|time| time + flight_time / batch_size).sum()
            } else {
                times.fold(0.0, f64::max)
            };

        // A trim heater may need any phase, so it draws P_π on average and 2 P_π at most.
        let delay_lines = design.list_delay_lines()?;
        let trim_heater_count = delay_lines.iter().map(|line| line.taps.len()).sum::<usize>();
        let trim_power = design.hardware.build_heater_model().compute_mean_power(trim_heater_count).si();
        let heater_power_w = trim_power + powers_by_core.iter().map(|powers| compute_mean_power(powers)).sum::<f64>();
        let peak_power = powers_by_core
            .iter()
            .map(|powers| powers.iter().map(|power| power.peak.si()).fold(0.0, f64::max))
            .sum::<f64>();
        let count_used_modes = |lanes: &ModeAssignments| lanes.indices.iter().flatten().count() as f64;
        let lines = layers.iter().filter_map(OpticalLayer::line);
        let line_loss = Loss::from_si(lines.map(|line| line.excess_loss().si()).fold(0.0, f64::max));
        let loss = design.compute_path_loss() + design.hardware.compute_fixed_loss() + line_loss;
        let conversion_energies = layers.iter().map(|layer| {
            // One modulator drives an entire optical delay line, and converts every symbol of the stream.
            let driven_symbol_count = match layer.line() {
                Some(line) => layer.symbol_count() as f64 / line.splits.len() as f64,
                None => layer.vector_count as f64,
            };
            let dac_energy = driven_symbol_count * count_used_modes(layer.columns) * system.dac_energy.si();
            let adc_energy = layer.vector_count as f64 * count_used_modes(layer.rows) * system.adc_energy.si();
            (dac_energy + adc_energy) * f64::from(layer.symbol_repeats)
        });
        let optical_power_w = design.hardware.compute_optical_power_per_core().si() * *core_count as f64;
        let steady_power = heater_power_w + optical_power_w;
        let layer_spans = spans.iter().filter(|span| matches!(design.graph[span.node].op, Op::Detect { .. }));
        let layer_costs: Vec<_> = (layers.iter().zip(&powers).zip(layer_spans))
            .map(|((layer, powers), span)| LayerCost {
                layer: layer.name.to_owned(),
                programs: layer.tile_count(),
                vectors: layer.vector_count,
                symbol_repeats: layer.symbol_repeats,
                heater_power_w: compute_mean_power(powers),
                latency_s: (span.last - span.start) * period,
            })
            .collect();
        Ok(Self {
            mesh: design.hardware.mesh,
            cores: *core_count,
            modes: *mode_count,
            programs: layers.iter().map(OpticalLayer::tile_count).sum(),
            mzis: core_count * design.core.mzi_count(),
            couplers: core_count * design.core.coupler_count(),
            crossings: core_count * design.core.crossing_count(),
            heaters: core_count * design.core.heaters().len() + trim_heater_count,
            area_mm2: design.hardware.size.map(|size| size.width.mm() * size.height.mm()),
            loss_db: loss.si(),
            effective_bits: design.hardware.build_receiver(loss).compute_effective_bits(),
            symbol_repeats: layers.iter().map(|layer| layer.symbol_repeats).max().unwrap_or(1),
            // JSON has no infinity.
            noise_error: predict_noise_error(design)?.min(1e9),
            optical_power_w,
            delay_loss_db: line_loss.si(),
            delay_length_mm: delay_lines
                .iter()
                .filter_map(|line| line.taps.last())
                .fold(0.0, |sum, tap| sum + tap.length.mm()),
            heater_power_w,
            peak_heater_power_w: peak_power + 2.0 * trim_power,
            reprogramming_s: if is_reprogrammed { settling * period } else { 0.0 },
            latency_s: period * spans.iter().map(|span| span.last).fold(0.0, f64::max),
            inferences_per_s: interval.recip(),
            energy_per_inference_j: steady_power * interval + conversion_energies.sum::<f64>(),
            layers: layer_costs,
        })
    }
}

/// Returns the static power of `shifters` for each program in `codes`.
pub(crate) fn estimate_program_powers(shifters: &(impl PhaseShifterModel + Sync), codes: &PerTile<u32>) -> Vec<Power> {
    let programs = codes.values.par_chunks(codes.width).with_min_len(64);
    programs.map(|codes| shifters.estimate_cost(codes).static_power).collect()
}

/// Returns the heater power on a fabricated die, by layer and then tile.
fn compute_tile_powers(design: &MeshDesign, layers: &[OpticalLayer<'_>]) -> Result<Vec<Vec<HeaterPower>>> {
    let (hardware, to_constant_power) = (&design.hardware, |power| HeaterPower { mean: power, peak: power });
    if !hardware.has_unknown_offsets() {
        let shifters = design.build_nominal_shifters()?;
        let layer_powers = layers.iter().map(|layer| estimate_program_powers(&shifters, layer.codes));
        return Ok(layer_powers.map(|powers| powers.into_iter().map(to_constant_power).collect()).collect());
    }
    // Format version 1 stores no estimate, so the offsets are assumed to be uniform.
    let uniform_power =
        to_constant_power(hardware.build_heater_model().compute_mean_power(design.core.heaters().len()));
    let get_power = |layer_index: usize| hardware.die_heater_power.get(layer_index).copied().unwrap_or(uniform_power);
    Ok(layers.iter().enumerate().map(|(index, layer)| vec![get_power(index); layer.tile_count()]).collect())
}

/// Returns the average of the mean powers in watts, or 0 if `powers` is empty.
fn compute_mean_power(powers: &[HeaterPower]) -> f64 {
    powers.iter().map(|power| power.mean.si()).sum::<f64>() / powers.len().max(1) as f64
}
