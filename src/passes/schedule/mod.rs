//! Schedules the pixel stream and the taps of each convolution, in optical delay lines if feasible or else in a buffer.
//!
//! Assumes nothing. Guarantees a `delay` op before every `conv`, and that the optical lines meet the loss budget,
//! fit the die together, and leave a core for the other layers.

use std::collections::HashMap;

use super::map::{CoreAllocation, CoreRequest, allocate_cores};
use super::tile::{LayerWeights, delay_line_mode_count};
use crate::base::error::{Error, Result};
use crate::base::units::{Length, Loss, Time};
use crate::ir::pixel_limits::check_pixel_counts;
use crate::ir::{Graph, NodeId, Op, PixelStream, Scan, Schedule, TappedDelayLine, Window};
use crate::optics::{DelayLine, Tap, delay};

/// The constraints on optical delay lines, and the layout model that gives their cost.
#[derive(Clone, Copy)]
pub struct DelayLineConstraints<'a> {
    /// Whether it is an error if a convolution cannot have optical delay lines.
    pub(crate) is_required: bool,
    /// The symbol period.
    pub(crate) period: Time,
    /// The maximum loss of the weakest tap, in excess of an equal split of the input power.
    pub(crate) max_loss: Loss,
    /// The model of the lines' lengths, losses and area.
    pub(crate) layout_model: &'a dyn DelayLayoutModel,
}

/// The queries that the scheduler makes of the layout.
pub(crate) trait DelayLayoutModel {
    /// Returns the lengths of a line whose taps have `delays`, and the loss between consecutive taps.
    fn compute_lengths_and_losses(&self, delays: &[Time]) -> (Vec<Length>, Vec<Loss>);
    /// Returns the reason why `core_count` cores with `lines` do not fit on the die, or `None` if they fit.
    fn find_die_violation(&self, core_count: usize, lines: &[DelayLine]) -> Option<String>;
}

/// The allocation of a chip's cores, updated as each layer receives delay lines.
struct CoreAllocator {
    mode_count: usize,
    /// The number of cores that the tiles share, or `None` for one core per tile.
    shared_core_count: Option<usize>,
    /// The request of each layer, in topological order.
    requests: Vec<CoreRequest>,
    /// For each layer that has delay lines so far: its index, the number of lines on each of its cores, and their taps.
    delay_line_layers: Vec<(usize, usize, Vec<Tap>)>,
}

/// Inserts a `delay` op before every `conv`. If `constraints` is `None`, every delay is electronic.
pub fn run(
    graph: &mut Graph,
    mode_count: usize,
    shared_core_count: Option<usize>,
    constraints: Option<&DelayLineConstraints<'_>>,
) -> Result<()> {
    insert_delays(graph, mode_count, shared_core_count, constraints.ok_or("the design asks for electronic buffers"))
}

/// Like [`run`], but an error in `constraints` is the reason to record for using only electronic buffers.
pub(super) fn insert_delays(
    graph: &mut Graph,
    mode_count: usize,
    shared_core_count: Option<usize>,
    constraints: Result<&DelayLineConstraints<'_>, &str>,
) -> Result<()> {
    check_pixel_counts(graph)?;
    let build_request = |node_id: NodeId| {
        Some((
            node_id,
            CoreRequest {
                tile_count: LayerWeights::from_op(&graph[node_id].op)?.max_tile_count(mode_count, mode_count),
                has_delay_lines: false,
            },
        ))
    };
    let (layers, requests): (Vec<_>, _) = graph.topological_order().into_iter().filter_map(build_request).unzip();
    let layer_indices: HashMap<NodeId, usize> = layers.into_iter().zip(0..).collect();
    let mut allocator = CoreAllocator { mode_count, shared_core_count, requests, delay_line_layers: Vec::new() };
    // A buffer keeps the scan order of its input.
    let mut scans = vec![Scan::Rows; graph.id_bound()];
    for node_id in graph.topological_order() {
        let scan = graph.operands(node_id).first().map_or(Scan::Rows, |operand| scans[operand.index()]);
        scans[node_id.index()] = scan;
        let (Op::Conv(conv), Some(weights)) = (&graph[node_id].op, LayerWeights::from_op(&graph[node_id].op)) else {
            continue;
        };
        let build_buffer_schedule =
            |reason: String| Schedule::new(PixelStream { window: conv.window, scan, strips: 1 }, None, reason);
        let schedule = match constraints {
            _ if conv.window.tap_count() == 1 => build_buffer_schedule("a kernel of one tap needs no delay".to_owned()),
            Err(reason) => build_buffer_schedule(reason.to_owned()),
            Ok(constraints) => {
                match allocator.allocate_delay_lines(layer_indices[&node_id], conv.window, weights, constraints) {
                    Ok(schedule) => schedule,
                    Err(reason) if !constraints.is_required => build_buffer_schedule(reason),
                    Err(reason) => {
                        let error = Error::new(format!("the convolution cannot have optical delay lines: {reason}"));
                        return Err(error
                            .at(format!("layer `{}`", graph[node_id].name))
                            .hint("remove that cause, or use `--delay auto` to buffer the layer electronically"));
                    }
                }
            }
        };
        scans[node_id.index()] = schedule.stream.scan;
        graph.insert_before(node_id, Op::Delay(Box::new(schedule)))?;
    }
    Ok(())
}

impl DelayLineConstraints<'_> {
    /// Designs the delay line for `stream`, with equal power at every tap.
    pub(crate) fn design_line(&self, stream: &PixelStream) -> TappedDelayLine {
        let delays = stream.compute_delays();
        let times: Vec<_> = stream.sort_taps_by_delay().iter().map(|&tap| self.period * delays[tap] as f64).collect();
        let (lengths, losses) = self.layout_model.compute_lengths_and_losses(&times);
        let splits = delay::compute_equal_power_splits(&losses);
        let powers = delay::compute_tap_powers(&splits, &losses);
        let max_power = powers.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
        TappedDelayLine {
            period: self.period,
            lengths,
            splits,
            fields: powers.iter().map(|power| (power.max(f64::MIN_POSITIVE) / max_power).sqrt()).collect(),
            receiver_gain: Loss::from_si(-10.0 * libm::log10(max_power)),
        }
    }

    /// Returns the schedule with the fewest symbols whose line meets the loss budget and fits the die, or the reason that
    /// none does. Given the new line's taps, `list_chip_lines` returns all lines of a chip with `core_count` cores.
    pub(crate) fn choose_schedule(
        &self,
        window: Window,
        core_count: usize,
        list_chip_lines: impl Fn(&[Tap]) -> Vec<DelayLine>,
    ) -> Result<Schedule, String> {
        let (unsplit_stream, budget) = (PixelStream::from_window(window), self.max_loss);
        let (mut first_rejection, mut last_rejection) = (None, String::new());
        for stream in list_candidate_streams(window) {
            let line = self.design_line(&stream);
            let (length, loss) = (line.length(), line.excess_loss());
            let line_description = format!("a line of {length:.3} that loses {loss:.3}");

            if loss > budget {
                last_rejection = format!("{line_description}, where {budget} is allowed");
            } else if let Some(violation) = self
                .layout_model
                .find_die_violation(core_count, &list_chip_lines(&line.list_taps(&stream, &stream.compute_delays())))
            {
                last_rejection = format!("{line_description}, and {violation}");
            } else {
                let reason = match first_rejection {
                    None => {
                        format!(
                            "the whole image, by {}, needs {line_description}, which fits the budget and the die",
                            stream.scan
                        )
                    }
                    Some(rejection) => format!(
                        "the whole image would need {rejection}; {} strips, by {}, need {line_description}, and {:.2} times the symbols",
                        stream.strips,
                        stream.scan,
                        stream.symbol_count() as f64 / unsplit_stream.symbol_count() as f64
                    ),
                };
                return Ok(Schedule::new(stream, Some(line), reason));
            }
            first_rejection.get_or_insert_with(|| last_rejection.clone());
        }
        Err(format!("even the shortest delays need {last_rejection}"))
    }
}

impl CoreAllocator {
    /// Reserves cores and delay lines for the convolution `layer_index`, and returns its schedule. Otherwise returns the
    /// reason why lines are infeasible or, unless they are required, why they cost more than a buffer.
    fn allocate_delay_lines(
        &mut self,
        layer_index: usize,
        window: Window,
        weights: LayerWeights<'_>,
        constraints: &DelayLineConstraints<'_>,
    ) -> Result<Schedule, String> {
        let (mode_count, tap_count) = (self.mode_count, window.tap_count());
        if tap_count > mode_count {
            return Err(format!("the {tap_count} taps need a core of at least as many modes, not {mode_count}"));
        }
        let (used_mode_count, buffered_tile_count) =
            (delay_line_mode_count(mode_count, tap_count), self.requests[layer_index].tile_count);
        let optical_tile_count = weights.max_tile_count(used_mode_count, mode_count);
        if optical_tile_count > buffered_tile_count && !constraints.is_required {
            return Err(format!(
                "chains of {tap_count} taps fill {used_mode_count} of {mode_count} modes, so it would take {optical_tile_count} programs and not {buffered_tile_count}"
            ));
        }
        let delay_line_layer_count = self.delay_line_layers.len() + 1;
        let min_core_count = delay_line_layer_count + usize::from(delay_line_layer_count < self.requests.len());
        let describe_core_shortage =
            || format!("lines need a core to themselves, which takes `cores: {min_core_count}`");
        if self.shared_core_count.is_some_and(|core_count| core_count < min_core_count) {
            return Err(describe_core_shortage());
        }
        let mut requests = self.requests.clone();
        requests[layer_index] = CoreRequest { tile_count: optical_tile_count, has_delay_lines: true };
        let allocations = allocate_cores(&requests, self.shared_core_count).ok_or_else(describe_core_shortage)?;
        let [optical_load_count, buffered_load_count] = [&requests, &self.requests]
            .map(|requests| count_program_loads(requests, self.shared_core_count, &self.requests));
        if optical_load_count > buffered_load_count && !constraints.is_required {
            return Err(format!(
                "with a core to itself, an inference would load programs {optical_load_count} times and not {buffered_load_count}"
            ));
        }
        let line_count = (weights.input_count() / tap_count).min(mode_count / tap_count);
        let build_layer_lines = |layer_index: usize, line_count: usize, taps: &[Tap]| {
            Vec::from_iter(
                allocations[layer_index]
                    .cores
                    .clone()
                    .flat_map(|core| DelayLine::build_parallel_lines(core, line_count, taps)),
            )
        };
        let existing_lines: Vec<_> = self
            .delay_line_layers
            .iter()
            .flat_map(|(layer_index, line_count, taps)| build_layer_lines(*layer_index, *line_count, taps))
            .collect();
        let total_core_count = allocations.iter().map(|allocation| allocation.cores.end).max().unwrap_or(1);
        let schedule = constraints.choose_schedule(window, total_core_count, |taps| {
            [existing_lines.clone(), build_layer_lines(layer_index, line_count, taps)].concat()
        })?;
        self.delay_line_layers.push((layer_index, line_count, schedule.list_taps()));
        self.requests = requests;
        Ok(schedule)
    }
}

/// Returns the number of sequential program loads per inference, over the layers without lines in `previous_requests`.
fn count_program_loads(
    requests: &[CoreRequest],
    shared_core_count: Option<usize>,
    previous_requests: &[CoreRequest],
) -> usize {
    let pooled_tile_count: usize =
        requests.iter().filter(|request| !request.has_delay_lines).map(|request| request.tile_count).sum();
    let layers = requests
        .iter()
        .zip(allocate_cores(requests, shared_core_count).unwrap_or_default())
        .zip(previous_requests)
        .filter(|layer| !layer.1.has_delay_lines);
    let load_counts = layers.map(|((request, CoreAllocation { cores, .. }), _)| {
        let competing_tile_count =
            if request.has_delay_lines || shared_core_count.is_none() { request.tile_count } else { pooled_tile_count };
        if competing_tile_count > cores.len() { request.tile_count.div_ceil(cores.len()) } else { 0 }
    });
    load_counts.sum()
}

/// Returns the Pareto-optimal streams for `window`, in order of increasing symbol count and decreasing total delay.
fn list_candidate_streams(window: Window) -> Vec<PixelStream> {
    let mut streams = Vec::new();
    for &scan in Scan::ALL {
        let unsplit_stream = PixelStream { window, scan, strips: 1 };
        let output_count = unsplit_stream.max_strip_count();
        // Each successive strip count reduces the number of outputs per strip by at least one.
        let find_next_strip_count = |&strip_count: &usize| {
            (strip_count < output_count).then(|| output_count.div_ceil(output_count.div_ceil(strip_count) - 1))
        };
        streams.extend(
            std::iter::successors(Some(1), find_next_strip_count)
                .map(|strip_count| PixelStream { strips: strip_count, ..unsplit_stream }),
        );
    }
    streams.sort_by_key(|stream| (stream.symbol_count(), stream.total_delay()));
    let mut min_delay = usize::MAX;
    streams.retain(|stream| {
        stream.total_delay() < min_delay && {
            min_delay = stream.total_delay();
            true
        }
    });
    streams
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A layout that fits a delay of at most the given number of periods. Each period takes 5 mm and loses 0.25 dB.
    struct LinearLayoutModel(f64);

    impl DelayLayoutModel for LinearLayoutModel {
        fn compute_lengths_and_losses(&self, delays: &[Time]) -> (Vec<Length>, Vec<Loss>) {
            let compute_loss = |tap: usize| Loss::from_si(0.25 * (delays[tap] - delays[tap.saturating_sub(1)]).si());
            (
                delays.iter().map(|delay| Length::from_si(0.005 * delay.si())).collect(),
                (0..delays.len()).map(compute_loss).collect(),
            )
        }

        fn find_die_violation(&self, _: usize, lines: &[DelayLine]) -> Option<String> {
            (lines[0].taps[8].delay.si() > self.0).then(|| "die too small".to_owned())
        }
    }

    /// Schedules a 3×3 convolution of an image with the shape `input`.
    fn schedule_convolution(input: [usize; 2], max_loss: f64, max_periods: f64) -> Result<Schedule, String> {
        let (period, max_loss) = (Time::from_si(1.0), Loss::from_si(max_loss));
        let constraints = DelayLineConstraints {
            is_required: false,
            period,
            max_loss,
            layout_model: &LinearLayoutModel(max_periods),
        };
        constraints.choose_schedule(Window::new(input, [3, 3]), 1, |taps| {
            DelayLine::build_parallel_lines(0, 1, taps).collect()
        })
    }

    #[test]
    fn stream_scans_along_shorter_image_axis() {
        let chosen_streams = [[8, 30], [30, 8]].map(|input| schedule_convolution(input, 99.0, 99.0).unwrap().stream);
        assert_eq!(
            chosen_streams.map(|stream| (stream.scan, stream.strips, stream.total_delay())),
            [(Scan::Columns, 1, 18), (Scan::Rows, 1, 18)]
        );
    }

    #[test]
    fn strips_trade_symbol_count_for_loss_and_area() {
        let mut symbol_count = 0;
        for budget in [12.0, 6.0, 3.0, 1.6] {
            let schedule = schedule_convolution([28, 28], budget, 99.0).unwrap();
            assert!(
                schedule.line.unwrap().excess_loss().si() <= budget && schedule.stream.symbol_count() > symbol_count
            );
            symbol_count = schedule.stream.symbol_count();
        }
        assert!(schedule_convolution([28, 28], 0.5, 99.0).unwrap_err().contains("0.5 dB is allowed"));
        assert_eq!(schedule_convolution([28, 28], 99.0, 10.0).unwrap().total_delay(), 10);
        assert!(schedule_convolution([28, 28], 99.0, 7.0).unwrap_err().contains("die too small"));
    }
}
