//! A read-only view of a layer that is mapped to cores.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::optical::{HeaterSettings, LayerPrograms, ModeAssignments, PerTile};
use super::segment::OpticalSegment;
use super::{Graph, NodeId, Op, Schedule, TappedDelayLine};
use crate::base::error::{Result, bail};
use crate::optics::{DelayLine, Tap};

/// A combined view of a mapped layer's `modulate`, `core` and `detect` ops, and its `delay` op if it has one.
#[derive(Debug, Clone, Copy)]
pub struct OpticalLayer<'a> {
    /// The name of the `detect` op.
    pub(crate) name: &'a str,
    /// The digital node whose value is the layer's input.
    pub(crate) source: NodeId,
    /// The delay schedule, if the layer is a convolution.
    pub(crate) schedule: Option<&'a Schedule>,
    /// The `modulate` op.
    pub(crate) modulate: NodeId,
    /// The `core` op.
    pub(crate) core: NodeId,
    /// The `detect` op.
    pub(crate) detect: NodeId,
    /// The index of the first tile's program among all programs of the design.
    pub(crate) first_program: usize,
    /// The number of vectors that pass each tile for one sample.
    pub(crate) vector_count: usize,
    /// The length of each input vector.
    pub(crate) input_count: usize,
    /// The assignment of the layer's inputs to each tile's input modes.
    pub(crate) columns: &'a ModeAssignments,
    /// The assignment of the layer's outputs to each tile's output modes.
    pub(crate) rows: &'a ModeAssignments,
    /// The digital bias of each output.
    pub(crate) bias: &'a [f32],
    /// The index of the core that runs each tile.
    pub(crate) cores: &'a [u32],
    /// The DAC codes of each tile. They are empty until the `quantize` pass has run.
    pub(crate) codes: &'a PerTile<u32>,
    /// The number of times that each symbol is sent.
    pub(crate) symbol_repeats: u32,
}

/// Returns the number of programs on each core. A core with more than one is reprogrammed.
pub(crate) fn count_programs_by_core(layers: &[OpticalLayer<'_>]) -> BTreeMap<u32, usize> {
    let mut program_counts = BTreeMap::new();
    layers.iter().flat_map(|layer| layer.cores).for_each(|&core| *program_counts.entry(core).or_default() += 1);
    program_counts
}

impl Graph {
    /// Returns the optical layers of a verified graph in topological order, or an error if one has no DAC codes.
    pub fn optical_layers(&self) -> Result<Vec<OpticalLayer<'_>>> {
        let layers = self.mapped_layers()?;
        match layers.iter().find(|layer| layer.codes.width == 0) {
            Some(layer) => bail!("layer `{}` is not lowered to DAC codes", layer.name),
            None => Ok(layers),
        }
    }

    /// Returns the optical layers of a graph after the `map` pass. Their codes are empty until `quantize` has run.
    pub(crate) fn mapped_layers(&self) -> Result<Vec<OpticalLayer<'_>>> {
        static EMPTY_CODES: PerTile<u32> = PerTile { width: 0, values: Vec::new() };
        let (mut layers, mut first_program) = (Vec::new(), 0);
        for segment @ &OpticalSegment { modulate, detect, .. } in &self.find_optical_segments() {
            let (name, core) = (&self[detect].name, segment.stages.first().copied().unwrap_or(modulate));
            let (
                1,
                Op::Modulate(columns),
                Op::Core(LayerPrograms { cores, settings, symbol_repeats, .. }),
                Op::Detect { rows, bias },
            ) = (segment.stages.len(), &self[modulate].op, &self[core].op, &self[detect].op)
            else {
                bail!("layer `{name}` is not mapped to cores");
            };
            let codes = if let HeaterSettings::Codes { codes, .. } = settings { codes } else { &EMPTY_CODES };
            let feed = segment.get_feed(self);
            let (input_count, positions) = self[feed].value_type.split_feature_axis()?;
            let (source, schedule) = match &self[feed].op {
                Op::Delay(schedule) => (self.operands(feed)[0], Some(&**schedule)),
                _ => (feed, None),
            };
            layers.push(OpticalLayer {
                name,
                source,
                schedule,
                modulate,
                core,
                detect,
                first_program,
                vector_count: super::count_elements(&positions),
                input_count,
                columns,
                rows,
                bias,
                cores,
                codes,
                symbol_repeats: *symbol_repeats,
            });
            first_program += cores.len();
        }
        Ok(layers)
    }
}

impl<'a> OpticalLayer<'a> {
    /// Returns the optical delay line that feeds the layer, if any.
    pub(crate) fn line(&self) -> Option<&'a TappedDelayLine> {
        self.schedule?.line.as_ref()
    }

    /// Returns the number of tiles.
    pub fn tile_count(&self) -> usize {
        self.cores.len()
    }

    /// Returns `sample_count` tile indices, spread evenly. They repeat only if there are fewer tiles than that.
    pub(crate) fn sample_tiles(&self, sample_count: usize) -> impl Iterator<Item = usize> {
        let tile_count = self.tile_count();
        (0..sample_count).map(move |stratum| {
            // The position within a stratum varies, so that the sample does not alias with the grid of tiles.
            let [start, end] = [stratum, stratum + 1].map(|bound| bound * tile_count / sample_count);
            start + (crate::base::random::derive_seed(0, [stratum]) % (end - start).max(1) as u64) as usize
        })
    }

    /// Returns the number of symbol periods that one sample takes to pass a program once.
    pub(crate) fn symbol_count(&self) -> usize {
        self.schedule.map_or(self.vector_count, |schedule| schedule.stream.symbol_count())
    }

    /// Returns the concatenated input vectors for `sample`, which is one sample's value at `source`.
    pub(crate) fn extract_input_vectors<'s>(&self, sample: &'s [f32]) -> Cow<'s, [f32]> {
        self.schedule.map_or(sample.into(), |schedule| schedule.extract_patches(sample).into())
    }

    /// Returns the optical delay lines that feed the layer's cores, one for each channel of a tile.
    pub(crate) fn build_delay_lines(&self) -> Vec<DelayLine> {
        let taps: Vec<Tap> = self.schedule.map(Schedule::list_taps).unwrap_or_default();
        let mut mode_counts_by_core = BTreeMap::new();
        for (tile_index, &core) in self.cores.iter().enumerate().filter(|_| !taps.is_empty()) {
            let used_mode_count = self.columns.tile(tile_index).0.iter().flatten().count();
            mode_counts_by_core
                .entry(core as usize)
                .and_modify(|max_count| *max_count = used_mode_count.max(*max_count))
                .or_insert(used_mode_count);
        }
        mode_counts_by_core
            .into_iter()
            .flat_map(|(core, used_mode_count)| {
                DelayLine::build_parallel_lines(core, used_mode_count / taps.len(), &taps)
            })
            .collect()
    }
}
