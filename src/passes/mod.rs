//! The lowering passes, and their order.

pub(crate) mod circulant;
mod cores;
pub mod decompose;
pub mod fold;
pub mod map;
pub mod quantize;
pub(crate) mod sample;
pub mod schedule;
pub mod svd;
pub mod tile;

use crate::base::error::Result;
use crate::ir::Graph;
use crate::optics::MeshKind;
use crate::optics::cores::DELAY_LINE_RESTRICTION;

/// The hardware that a model is lowered to.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct MeshTarget {
    pub(crate) kind: MeshKind,
    pub(crate) mode_count: usize,
    /// The number of cores that the tiles share, or `None` for one core per tile.
    pub(crate) core_count: Option<usize>,
}

/// A callback that receives the pass name and the graph after each pass.
pub(crate) type PassObserver<'a> = &'a mut dyn FnMut(&str, &Graph);

/// Returns the mode count of a core of `kind` when the design specifies none.
pub(crate) fn default_mode_count(graph: &Graph, kind: MeshKind) -> usize {
    cores::get_lowering(kind).default_mode_count(graph)
}

/// Lowers an imported model to heater phases, verifying the graph after every pass. Delays are electronic if
/// `delay_lines` is `None` or the core does not support them.
pub(crate) fn lower_to_meshes(
    graph: &mut Graph,
    target: &MeshTarget,
    delay_lines: Option<&schedule::DelayLineConstraints<'_>>,
    observer: PassObserver<'_>,
) -> Result<()> {
    let mut apply_pass =
        |name: &str, transform: &dyn Fn(&mut Graph) -> Result<()>| run_pass(graph, name, transform, observer);
    apply_pass("import", &|_| Ok(()))?;
    apply_pass("fold", &fold::run)?;
    let MeshTarget { kind, mode_count, core_count } = *target;
    apply_pass("schedule", &|graph| match kind.capabilities().supports_delay_lines {
        true => schedule::run(graph, mode_count, core_count, delay_lines),
        false => schedule::insert_delays(graph, mode_count, core_count, Err(DELAY_LINE_RESTRICTION)),
    })?;
    cores::get_lowering(kind).lower_layers(kind, mode_count, &mut apply_pass)?;
    apply_pass("map", &|graph| map::run(graph, core_count))
}

/// Runs the last pass, `quantize`. It must follow the floorplan, which determines the coupling between heaters.
pub(crate) fn choose_codes(
    graph: &mut Graph,
    quantizer: &quantize::Quantizer<'_>,
    observer: PassObserver<'_>,
) -> Result<()> {
    run_pass(graph, "quantize", &|graph| quantize::run(graph, quantizer), observer)
}

/// Applies `transform` to `graph`, checks for cancellation, verifies the result and passes it to `observer`.
pub(crate) fn run_pass(
    graph: &mut Graph,
    name: &str,
    transform: &dyn Fn(&mut Graph) -> Result<()>,
    observer: PassObserver<'_>,
) -> Result<()> {
    let _progress = crate::base::progress::ProgressTask::new(format!("Pass `{name}`"));
    transform(graph)?;
    crate::base::cancellation::check_cancellation()?;
    graph.verify().map_err(|error| error.hint(format!("the verifier found this after the pass `{name}`")))?;
    observer(name, graph);
    Ok(())
}
