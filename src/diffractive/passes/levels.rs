//! The passes that convert phases to a process's height levels without using samples.

use std::f64::consts::TAU;
use std::sync::Arc;

use num_complex::{Complex32, Complex64};
use rayon::prelude::*;

use crate::base::error::{Result, bail};
use crate::diffractive::propagation::TrainedMasks;
use crate::ir::diffractive::ExpresswayTap;
use crate::ir::diffractive::{FreeSpaceOp, Mask, Surface};
use crate::ir::{Graph, Op};
use crate::spec::mask_process::HeightLevels;

/// The number of candidate phase offsets and histogram bins, evenly spaced over one turn.
const OFFSET_COUNT: usize = 1024;
/// With at least this many levels, uniform spacing has negligible error, so the levels are not optimised.
const MAX_OPTIMIZED_LEVEL_COUNT: usize = 64;
/// The number of initial level sets for Lloyd's algorithm, in addition to the uniform one.
const LLOYD_START_COUNT: usize = 8;
const LLOYD_ITERATION_COUNT: usize = 16;

/// Converts each mask's phases to relief heights: λ · (phase mod 2π) / (2π · Δn).
pub(crate) fn convert_phases_to_heights(graph: &mut Graph, height_levels: &HeightLevels) -> Result<()> {
    graph.collect_masks_mut().into_par_iter().try_for_each(|mask| {
        let Surface::Phase(phases) = &mask.surface else { bail!("a mask is not given as phases") };
        let compute_height =
            |&phase: &f32| ((f64::from(phase) / TAU).rem_euclid(1.0) * height_levels.medium.turn_height()) as f32;
        mask.surface = Surface::Relief(phases.iter().map(compute_height).collect());
        Ok(())
    })
}

/// Adds to each mask the constant phase that brings its quantized, absorbing pixels closest to the trained ones,
/// by maximising the overlap |Σ fabricated · conj(target)|² / Σ |fabricated|². A constant phase changes no reading.
pub(crate) fn optimize_phase_offsets(graph: &mut Graph, height_levels: &HeightLevels) -> Result<()> {
    let (turn_height, transmissions) = (height_levels.medium.turn_height(), height_levels.compute_transmissions());
    let get_transmission = |step: usize| {
        to_complex64(
            transmissions[usize::from(
                height_levels
                    .find_nearest_level(height_levels.min_height() + turn_height * step as f64 / OFFSET_COUNT as f64)
                    .0,
            )],
        )
    };
    let level_transmissions: Vec<Complex64> = (0..OFFSET_COUNT).map(get_transmission).collect();
    graph.collect_masks_mut().into_par_iter().try_for_each(|mask| {
        let heights = get_relief_mut(mask)?;
        let compute_target = |(step, count): (usize, f64)| {
            (count, Complex64::from_polar(count, -TAU * step as f64 / OFFSET_COUNT as f64))
        };
        let bins: Vec<_> =
            compute_height_histogram(heights, turn_height).into_iter().enumerate().map(compute_target).collect();
        let compute_merit = |offset: usize| {
            let iter_pairs = || bins.iter().zip(level_transmissions[offset..].iter().chain(&level_transmissions));
            let overlap = iter_pairs()
                .map(|((_, target), level_transmissions)| level_transmissions * target)
                .sum::<Complex64>()
                .norm_sqr();
            // An exponent slightly above 1 breaks ties in favour of the thinner plate, which absorbs less.
            overlap.powf(1.001)
                / iter_pairs()
                    .map(|((count, _), level_transmissions)| count * level_transmissions.norm_sqr())
                    .sum::<f64>()
        };
        let best = (0..OFFSET_COUNT)
            .map(|offset| (compute_merit(offset), offset))
            .fold((0.0, 0), |best, candidate| if candidate.0 > best.0 * (1.0 + 1e-9) { candidate } else { best });
        let shift = turn_height * best.1 as f64 / OFFSET_COUNT as f64;
        heights.iter_mut().for_each(|height| *height = ((f64::from(*height) + shift) % turn_height) as f32);
        Ok(())
    })
}

/// Rounds each pixel to the level that is nearest in phase, modulo one turn. If `available_levels` has more levels
/// than `uniform_levels`, each mask uses an optimised subset of them instead.
pub(crate) fn quantize_heights(
    graph: &mut Graph,
    uniform_levels: &HeightLevels,
    available_levels: Option<&HeightLevels>,
) -> Result<()> {
    let candidate_levels = available_levels
        .filter(|candidates| uniform_levels.levels.len() < candidates.levels.len().min(MAX_OPTIMIZED_LEVEL_COUNT));
    graph.collect_masks_mut().into_par_iter().try_for_each(|mask| {
        let heights = get_relief_mut(mask)?;
        let height_levels = candidate_levels.map_or_else(
            || uniform_levels.clone(),
            |candidates| {
                select_optimal_levels(
                    &compute_height_histogram(heights, candidates.medium.turn_height()),
                    uniform_levels,
                    candidates,
                )
            },
        );
        let levels = heights
            .iter()
            .map(|&height| height_levels.find_nearest_level(uniform_levels.min_height() + f64::from(height)).0)
            .collect();
        mask.surface = Surface::Levels(Arc::new(height_levels), levels);
        Ok(())
    })
}

/// Converts an expressway's weights to passive taps. The taps compensate each plate's constant phase and loss,
/// which affect the result where fields from different depths are summed.
pub(crate) fn convert_weights_to_taps(graph: &mut Graph, trained: &TrainedMasks) -> Result<()> {
    let weight_nodes: Vec<_> = graph
        .iter_free_space_ops()
        .filter_map(|(id, op)| if let FreeSpaceOp::Weigh(weight) = op { Some((id, *weight)) } else { None })
        .collect();
    let (mut weights, mut cumulative_factor) = (Vec::new(), Complex64::ONE);
    for (layer, (mask, (_, weight))) in graph.collect_masks().into_iter().zip(&weight_nodes).enumerate() {
        cumulative_factor *= compute_mean_transmission_ratio(mask, trained, layer)?;
        weights.push(weight / cumulative_factor);
    }
    for ((id, _), tap) in weight_nodes.into_iter().zip(ExpresswayTap::realise_weights(&weights)) {
        graph[id].op = Op::FreeSpace(FreeSpaceOp::Tap(tap));
    }
    Ok(())
}

/// Returns the mean ratio of a quantized mask's transmission to that of the trained mask `layer`.
pub(crate) fn compute_mean_transmission_ratio(mask: &Mask, trained: &TrainedMasks, layer: usize) -> Result<Complex64> {
    let (height_levels, levels) = mask.require_levels()?;
    let transmissions = height_levels.compute_transmissions();
    let ratios = levels
        .iter()
        .zip(&trained.phases[layer])
        .map(|(&level, &phase)| to_complex64(transmissions[usize::from(level)] / trained.compute_transmission(phase)));
    Ok(ratios.sum::<Complex64>() / levels.len() as f64)
}

/// Selects as many of `available_levels` as `uniform_levels` has, to minimise the squared phase error over the
/// histogram `counts`. Runs Lloyd's algorithm from several initial sets.
fn select_optimal_levels(
    counts: &[f64],
    uniform_levels: &HeightLevels,
    available_levels: &HeightLevels,
) -> HeightLevels {
    let (turn_height, level_count) = (available_levels.medium.turn_height(), uniform_levels.levels.len());
    let get_bin_height = |bin: usize| available_levels.min_height() + turn_height * bin as f64 / OFFSET_COUNT as f64;
    let snap_to_levels = |heights: Vec<f64>| {
        let mut level_indices: Vec<u16> =
            heights.into_iter().map(|height| available_levels.find_nearest_level(height).0).collect();
        level_indices.sort_unstable();
        level_indices.dedup();
        HeightLevels {
            medium: available_levels.medium,
            levels: level_indices
                .into_iter()
                .map(|level_index| available_levels.levels[usize::from(level_index)])
                .collect(),
        }
    };
    // The optimal density of levels is roughly proportional to the cube root of the density of pixels.
    let cumulative: Vec<f64> =
        counts.iter().scan(0.0, |sum, count| Some(*sum + count.cbrt()).inspect(|next| *sum = *next)).collect();
    let build_initial_levels = |shift: usize| {
        let compute_quantile =
            |level: usize| (level as f64 + (shift as f64 + 0.5) / LLOYD_START_COUNT as f64) / level_count as f64;
        let find_bin = |level: usize| {
            cumulative.partition_point(|&sum| sum < compute_quantile(level) * cumulative[OFFSET_COUNT - 1])
        };
        snap_to_levels((0..level_count).map(find_bin).map(get_bin_height).collect())
    };
    let mut best = (f64::INFINITY, uniform_levels.clone());
    for mut height_levels in
        [uniform_levels.clone()].into_iter().chain((0..LLOYD_START_COUNT).map(build_initial_levels))
    {
        for _ in 0..LLOYD_ITERATION_COUNT {
            let (mut clusters, mut error) = (vec![(f64::MIN_POSITIVE, 0.0); height_levels.levels.len()], 0.0);
            for (bin, count) in counts.iter().enumerate() {
                let (level, turns) = height_levels.find_nearest_level(get_bin_height(bin));
                let cluster = &mut clusters[usize::from(level)];
                (*cluster, error) = ((cluster.0 + count, cluster.1 + count * turns), error + count * turns * turns);
            }
            let means = height_levels
                .levels
                .iter()
                .zip(clusters)
                .map(|(level, (count, turns))| level.height + turn_height * turns / count);
            let next = snap_to_levels(means.collect());
            if error < best.0 {
                best = (error, height_levels);
            }
            height_levels = next;
        }
    }
    best.1
}

/// Returns the number of pixels whose height is nearest to each of the candidate offsets.
fn compute_height_histogram(heights: &[f32], turn_height: f64) -> Vec<f64> {
    let mut counts = vec![0.0; OFFSET_COUNT];
    heights.iter().for_each(|&height| {
        counts[(f64::from(height) / turn_height * OFFSET_COUNT as f64 + 0.5) as usize % OFFSET_COUNT] += 1.0
    });
    counts
}

/// Returns the heights of a mask. Fails unless its surface is a relief.
fn get_relief_mut(mask: &mut Mask) -> Result<&mut Vec<f32>> {
    let Surface::Relief(heights) = &mut mask.surface else { bail!("a mask is not given as heights") };
    Ok(heights)
}

fn to_complex64(value: Complex32) -> Complex64 {
    Complex64::new(value.re.into(), value.im.into())
}
