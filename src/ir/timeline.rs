//! Computes when each step of one inference runs, in symbol periods, and how long branches wait where they merge.
//!
//! A layer whose programs all stay loaded processes pixels as they arrive, at the rate set by the preceding strides
//! and pools. A layer that is reprogrammed starts when all of its input is stored. Digital steps take no time.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::ir::{
    Digital, Graph, NodeId, Op, OpticalLayer, Schedule, Window, array, count_elements, count_programs_by_core,
};

/// Fixed latencies, in symbol periods.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct TimingOverheads {
    /// The time for a core's heaters to settle on a new program.
    pub(crate) settling_periods: f64,
    /// The time for light to propagate through a core.
    pub(crate) propagation_periods: f64,
}

/// The timing of an optical layer, a pool or a merge of branches.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct StepTiming {
    #[serde(skip)]
    pub(crate) node: NodeId,
    pub(crate) step: String,
    /// The time at which the step starts. `first` and `last` are the times of its first and last outputs.
    pub(crate) start: f64,
    pub(crate) first: f64,
    pub(crate) last: f64,
    /// The time that the step's busiest core spends loading programs.
    pub(crate) reprogramming: f64,
    /// The output rate in pixels per period, if the output is streamed.
    pub(crate) rate: Option<f64>,
    /// The buffer of each operand, if the step merges branches.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) balance: Vec<BranchBuffer>,
}

/// The buffer that delays one branch until the other branches arrive.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub(crate) struct BranchBuffer {
    /// The longest time that a value stays in the buffer.
    pub(crate) periods: f64,
    /// The maximum number of values that the buffer holds at once.
    pub(crate) words: usize,
}

/// The time at which each pixel of an image is ready, row-major, or a single time for a value that is not streamed.
type ReadyTimes = Vec<f64>;

/// The number of programs on each core. A core with more than one is reprogrammed during an inference.
pub(crate) struct CoreProgramCounts(BTreeMap<u32, usize>);

impl CoreProgramCounts {
    pub(crate) fn new(layers: &[OpticalLayer<'_>]) -> Self {
        Self(count_programs_by_core(layers))
    }

    pub(crate) fn has_reprogrammed_core(&self) -> bool {
        self.0.values().any(|&program_count| program_count > 1)
    }

    /// Returns the periods that the busiest core of `layer` spends on program loads and on `sample_count` samples.
    pub(crate) fn compute_busy_periods(
        &self,
        layer: &OpticalLayer<'_>,
        settling_periods: f64,
        sample_count: f64,
    ) -> (f64, f64) {
        let compute_core_periods = |(core, program_count): (u32, usize)| {
            let loading_periods = if self.0[&core] > 1 { settling_periods } else { 0.0 };
            let periods_per_sample = layer.symbol_count() as f64 * f64::from(layer.symbol_repeats);
            (program_count as f64 * loading_periods, program_count as f64 * sample_count * periods_per_sample)
        };
        let core_periods = count_core_occurrences(layer.cores.iter()).into_iter().map(compute_core_periods);
        core_periods.max_by(|a, b| (a.0 + a.1).total_cmp(&(b.0 + b.1))).unwrap_or_default()
    }
}

/// Returns the timing of each optical layer, pool and merge in `graph`. The input is in memory at time 0.
pub(crate) fn compute_timeline(
    graph: &Graph,
    layers: &[OpticalLayer<'_>],
    overheads: TimingOverheads,
) -> Vec<StepTiming> {
    let (program_counts, mut core_free_times) = (CoreProgramCounts::new(layers), BTreeMap::new());
    let (mut ready_times, mut timings, mut layers) =
        (vec![vec![0.0]; graph.id_bound()], Vec::new(), layers.iter().peekable());
    for id in graph.topological_order() {
        let build_timing = |times: &[f64]| StepTiming::new(graph, id, times);
        ready_times[id.index()] = match (&graph[id].op, layers.next_if(|layer| layer.detect == id)) {
            (_, Some(layer)) => {
                let (input_times, (reprogramming, processing)) = (
                    &ready_times[layer.source.index()],
                    program_counts.compute_busy_periods(layer, overheads.settling_periods, 1.0),
                );
                let is_resident = layer.cores.iter().all(|core| program_counts.0[core] == 1);
                let (start, mut times) = match layer.schedule {
                    Some(schedule) if is_resident => compute_stream_times(schedule, layer.symbol_repeats, input_times),
                    _ => {
                        let free_times = layer.cores.iter().filter_map(|core| core_free_times.get(core).copied());
                        let start = free_times.fold(find_latest_time(input_times), f64::max);
                        let end = start + reprogramming + processing;
                        core_free_times.extend(layer.cores.iter().map(|&core| (core, end)));
                        (start, vec![end])
                    }
                };
                times.iter_mut().for_each(|time| *time += overheads.propagation_periods);
                timings.push(StepTiming { start, reprogramming, ..build_timing(&times) });
                times
            }
            (Op::Digital(op), _) => {
                let operands: Vec<_> = graph
                    .operands(id)
                    .iter()
                    .map(|&operand| (&ready_times[operand.index()], graph[operand].value_type.shape()))
                    .collect();
                let times = compute_digital_times(op, &operands, graph[id].value_type.shape());
                if operands.len() > 1 {
                    let balance = operands
                        .iter()
                        .map(|(ready_times, shape)| BranchBuffer::new(ready_times, &times, count_elements(shape)))
                        .collect();
                    timings.push(StepTiming { balance, ..build_timing(&times) });
                } else if matches!(op, Digital::MaxPool(_) | Digital::AveragePool(_)) {
                    timings.push(build_timing(&times));
                }
                times
            }
            _ => continue,
        };
    }
    timings
}

/// Returns the time at which the stream starts, and the time at which each output is ready. An electronic buffer
/// can stall for each pixel. An optical line cannot, so its stream starts only when it can run without underflow.
///
/// A buffer holds each symbol for `symbol_repeats` periods. An optical line cannot, so its whole stream is repeated.
fn compute_stream_times(schedule: &Schedule, symbol_repeats: u32, input_times: &ReadyTimes) -> (f64, ReadyTimes) {
    let repeat_count = f64::from(symbol_repeats);
    let (symbol_periods, earlier_pass_periods) = match schedule.line {
        Some(_) => (1.0, (repeat_count - 1.0) * schedule.stream.symbol_count() as f64),
        None => (repeat_count, 0.0),
    };
    let get_arrival_time =
        |pixel: Option<usize>| pixel.map_or(input_times[0], |pixel| input_times[pixel % input_times.len()]);
    // Symbol t is first sent at t · symbol_periods + lag.
    let lags = schedule.stream.iter_pixels().enumerate().scan(0.0, |lag: &mut f64, (time, pixel)| {
        *lag = lag.max(get_arrival_time(pixel) - time as f64 * symbol_periods);
        Some(*lag)
    });
    let mut lags: Vec<f64> = lags.collect();
    if schedule.line.is_some() {
        lags = vec![find_latest_time(&lags)];
    }
    let get_output_time =
        |&time: &usize| lags[time.min(lags.len() - 1)] + earlier_pass_periods + (time + 1) as f64 * symbol_periods;
    (lags[0], schedule.valid_times.iter().map(get_output_time).collect())
}

/// Returns the ready times of the result of `op`, of `shape`. Each operand is its ready times and its shape.
fn compute_digital_times(op: &Digital, operands: &[(&ReadyTimes, &[usize])], shape: &[usize]) -> ReadyTimes {
    let unstreamed_times = vec![operands.iter().map(|operand| find_latest_time(operand.0)).fold(0.0, f64::max)];
    let (Some(&(streamed_times, streamed_shape)), true) =
        (operands.iter().max_by_key(|operand| operand.0.len()), shape.len() == 3)
    else {
        return unstreamed_times;
    };
    match op {
        _ if streamed_times.len() == 1 => unstreamed_times,
        Digital::MaxPool(window) | Digital::AveragePool(window) => compute_pool_times(window, streamed_times),
        Digital::Take { axis: axis @ (1 | 2), indices, .. } => array::take_along_axis(
            streamed_times,
            array::split_shape_at_axis(&streamed_shape[1..], axis - 1),
            indices,
            find_earliest_time(streamed_times),
        ),
        Digital::Unary(_)
        | Digital::Binary(_)
        | Digital::WithConstant { .. }
        | Digital::Select
        | Digital::Take { .. }
        | Digital::Concat { axis: 0 }
        | Digital::Reduce { axis: 0, .. }
        | Digital::Softmax { axis: 0, .. }
        | Digital::Standardize { axis: 0, .. }
            if operands.iter().all(|(times, operand_shape)| times.len() == 1 || operand_shape[1..] == shape[1..]) =>
        {
            let get_ready_time =
                |pixel: usize| operands.iter().map(|(times, _)| times[pixel % times.len()]).fold(0.0, f64::max);
            (0..streamed_times.len()).map(get_ready_time).collect()
        }
        _ => unstreamed_times,
    }
}

/// Returns the ready times of a pool's outputs. Pixels arrive in order along each axis, so each output is ready
/// when the last pixel of its window is.
fn compute_pool_times(window: &Window, input_times: &ReadyTimes) -> ReadyTimes {
    let [rows, columns] = [0, 1].map(|axis| {
        let find_last_source =
            |output| (0..window.kernel[axis]).rev().find_map(|tap| window.find_source_index(axis, output, tap));
        (0..window.output_size()[axis]).map(|output| find_last_source(output).unwrap_or(0)).collect::<Vec<_>>()
    });
    rows.iter().flat_map(|row| columns.iter().map(move |column| input_times[row * window.input[1] + column])).collect()
}

impl StepTiming {
    fn new(graph: &Graph, node: NodeId, times: &[f64]) -> Self {
        let (first, last) = (find_earliest_time(times), find_latest_time(times));
        let rate = (last > first).then(|| (times.len() - 1) as f64 / (last - first));
        let step = graph[node].name.clone();
        Self { node, step, start: first, first, last, reprogramming: 0.0, rate, balance: Vec::new() }
    }
}

impl BranchBuffer {
    /// Sizes the buffer for `element_count` values whose pixels enter at `arrivals` and leave at `departures`.
    fn new(arrivals: &ReadyTimes, departures: &ReadyTimes, element_count: usize) -> Self {
        let pixel_count = arrivals.len().max(departures.len());
        let intervals =
            (0..pixel_count).map(|pixel| (arrivals[pixel % arrivals.len()], departures[pixel % departures.len()]));
        let periods = intervals.clone().map(|(arrival, departure)| departure - arrival).fold(0.0, f64::max);
        let mut occupancy_changes: Vec<(f64, isize)> = intervals
            .filter(|(arrival, departure)| departure > arrival)
            .flat_map(|(arrival, departure)| [(arrival, 1), (departure, -1)])
            .collect();
        occupancy_changes.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        let occupancy = occupancy_changes.iter().scan(0, |occupancy, change| {
            *occupancy += change.1;
            Some(occupancy.unsigned_abs())
        });
        Self { periods, words: (occupancy.max().unwrap_or(0) * element_count).div_ceil(pixel_count) }
    }
}

/// Returns the number of occurrences of each core index in `cores`.
fn count_core_occurrences<'a>(cores: impl Iterator<Item = &'a u32>) -> BTreeMap<u32, usize> {
    let mut program_counts = BTreeMap::new();
    cores.for_each(|&core| *program_counts.entry(core).or_default() += 1);
    program_counts
}

fn find_earliest_time(times: &[f64]) -> f64 {
    times.iter().copied().fold(f64::INFINITY, f64::min)
}

fn find_latest_time(times: &[f64]) -> f64 {
    times.iter().copied().fold(0.0, f64::max)
}
