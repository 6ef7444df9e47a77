//! Finds the couplers in a core layer.

use rustc_hash::FxHashSet;

use super::foundry::{FoundryPlacements, compute_port_bounds};
use super::strands::WaveguideNets;
use super::waveguide_outline::compute_centre_points;
use crate::base::error::{Error, Result, Violation};
use crate::check::create_violation;
use crate::geometry::gds::Library;
use crate::geometry::{Edge, LayerRegion, ParallelRun, Point, Rect};
use crate::spec::ChipProcess;
use crate::spec::chip::{Facing, FoundryCell};

/// Two waveguides that exchange light.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ExtractedCoupler {
    pub(crate) nets: [usize; 2],
    /// The centre of each waveguide.
    pub(crate) centres: [Point; 2],
    /// The gap and length of the straight section in nanometres, or `None` for a foundry cell.
    pub(crate) gap_and_length_nm: Option<[i64; 2]>,
}

/// All couplers in the layout, with the violations found while extracting them.
pub(crate) struct ExtractedCouplers {
    pub(crate) instances: Vec<ExtractedCoupler>,
    /// The path length through a foundry coupler minus the length of the straight waveguides that replace it.
    pub(crate) excess_length_nm: i64,
    pub(crate) faults: Vec<Violation>,
}

impl ExtractedCouplers {
    /// Returns the foundry couplers and, if the process has a coupler cell, the core layer with each instance replaced
    /// by two straight waveguides.
    pub(crate) fn extract_foundry_cells(
        library: &Library,
        core: &LayerRegion,
        process: &ChipProcess,
    ) -> Result<(Self, Option<LayerRegion>)> {
        let mut couplers = Self { instances: Vec::new(), excess_length_nm: 0, faults: Vec::new() };
        let replaced_layer =
            process.cells.coupler.as_ref().map(|cell| couplers.replace_foundry_cells(library, core, cell, process));
        let replaced_layer = replaced_layer.transpose()?;
        Ok((couplers, replaced_layer))
    }

    /// Adds the couplers that are drawn as polygons, and assigns every coupler to its strands.
    pub(crate) fn add_drawn_couplers(&mut self, silicon: &WaveguideNets<'_>, process: &ChipProcess) -> Result<()> {
        for ExtractedCoupler { nets, centres, .. } in &mut self.instances {
            *nets = [0, 1].map(|side| silicon.find_strand_at(nets[side], centres[side]));
        }
        let foundry_centres: FxHashSet<_> = self.instances.iter().flat_map(|coupler| coupler.centres).collect();
        let drawn_couplers = find_drawn_couplers(silicon, process)?;
        let is_inside_cell = |coupler: &ExtractedCoupler| {
            let neighbourhood = Rect::from_points([coupler.centres[0]]).expanded(1);
            (neighbourhood.min.x..=neighbourhood.max.x).any(|x| {
                (neighbourhood.min.y..=neighbourhood.max.y).any(|y| foundry_centres.contains(&Point::new(x, y)))
            })
        };
        self.instances.extend(drawn_couplers.into_iter().filter(|coupler| !is_inside_cell(coupler)));
        Ok(())
    }

    /// Returns the coupler index and side (0 or 1) of each coupler on each net.
    pub(crate) fn group_by_net(&self, silicon: &WaveguideNets<'_>) -> Vec<Vec<(usize, usize)>> {
        let mut couplers_by_net = vec![Vec::new(); silicon.net_count()];
        for (index, coupler) in self.instances.iter().enumerate() {
            (0..2).for_each(|side| couplers_by_net[coupler.nets[side]].push((index, side)));
        }
        couplers_by_net
    }

    /// Replaces each foundry coupler by two straight waveguides. A coupler lies wherever four waveguides end at the
    /// corners of its port rectangle. Its contents are ignored: it may be empty, or merge both waveguides.
    fn replace_foundry_cells(
        &mut self,
        library: &Library,
        core: &LayerRegion,
        cell: &FoundryCell,
        process: &ChipProcess,
    ) -> Result<LayerRegion> {
        let width = process.waveguide.width.nm();
        let CouplerFootprint { length: length_nm, pitch, overhang } = CouplerFootprint::from_cell(cell)?;
        self.excess_length_nm = cell.length.map_or(0, |length| length.nm() - length_nm);
        let ends: Vec<Edge> = core.find_drawn_edges(width);
        let end_set: FxHashSet<_> = ends.iter().copied().collect();
        let placements = FoundryPlacements::find_instances(library, cell, &process.layers)?;
        let (mut cleared_boxes, mut straights) = (Vec::new(), Vec::new());
        // Material lies to the left of a waveguide's end, so one that runs up or to the left faces east or north.
        for end in ends.iter().filter(|end| end.vector().y > 0 || end.vector().x < 0) {
            let scale_to =
                |distance: i64| Point::new(end.vector().x / width * distance, end.vector().y / width * distance);
            let (lateral_step, axial_step) =
                (scale_to(pitch), Point::new(scale_to(length_nm).y, -scale_to(length_nm).x));
            let opposite_end = end.reversed().translated(axial_step);
            if ![end.translated(lateral_step), opposite_end, opposite_end.translated(lateral_step)]
                .iter()
                .all(|end| end_set.contains(end))
            {
                continue;
            }
            let first_straight = end.bounds().union(opposite_end.bounds());
            let ports = [*end, end.translated(lateral_step), opposite_end, opposite_end.translated(lateral_step)]
                .map(|end| end.bounds().centre());
            let port_rect = Rect::from_points(ports);
            let lateral_overhang = scale_to(overhang[1]);
            let cell_bounds = Rect::from_points([
                port_rect.min - lateral_overhang,
                port_rect.min + lateral_overhang,
                port_rect.max - lateral_overhang,
                port_rect.max + lateral_overhang,
            ]);
            let [a, b, c, d] = ports.map(|port| core.find_net_at(port));
            let is_connected =
                [a, b].iter().all(|net| [c, d].contains(net)) && [c, d].iter().all(|net| [a, b].contains(net));
            if !FoundryPlacements::is_instance_present(placements.as_ref(), port_rect, is_connected) {
                let message = format!("the coupler `{}` is missing here, or does not join its ports", cell.name);
                self.faults.push(create_violation("open", port_rect.centre(), message));
            }
            cleared_boxes.push(cell_bounds.expanded(overhang[0]));
            straights.push([first_straight, first_straight.translated(lateral_step)]);
        }
        let replaced_layer = core.with_replaced_shapes(&cleared_boxes, straights.as_flattened())?;
        self.instances.extend(straights.iter().filter_map(|pair| {
            let centres = pair.map(Rect::centre);
            Some(ExtractedCoupler {
                nets: [replaced_layer.find_net_at(centres[0])?, replaced_layer.find_net_at(centres[1])?],
                centres,
                gap_and_length_nm: None,
            })
        }));
        Ok(replaced_layer)
    }
}

/// The dimensions of a foundry coupler cell in nanometres.
struct CouplerFootprint {
    /// The distance from the ports at one end to those at the other end.
    length: i64,
    /// The distance between the two ports at one end.
    pitch: i64,
    /// The distance that the cell extends beyond its ports, along and across the waveguides.
    overhang: [i64; 2],
}

impl CouplerFootprint {
    fn from_cell(cell: &FoundryCell) -> Result<Self> {
        let ports = compute_port_bounds(cell);
        let bounds = cell.bounds.map(|sides| sides.map(|side| side.nm())).filter(|_| cell.ports.len() == 4);
        let valid_range = Rect::from_points([Point::default()]).expanded(10_000_000);
        let bounds = bounds
            .map(|[left, bottom, right, top]| Rect::from_points([Point::new(left, bottom), Point::new(right, top)]));
        let Some(bounds) = bounds.filter(|&bounds| valid_range.contains(bounds) && valid_range.contains(ports)) else {
            return Err(
                Error::new("the manifest does not give this cell's four ports and its bounds").at("cells.coupler")
            );
        };
        let (low, high) = (ports.min - bounds.min, bounds.max - ports.max);
        let (size, overhang) = (ports.size(), Point::new(low.x.max(high.x), low.y.max(high.y)));
        Ok(match cell.ports[0].facing {
            Facing::East | Facing::West => Self { length: size.x, pitch: size.y, overhang: [overhang.x, overhang.y] },
            Facing::North | Facing::South => Self { length: size.y, pitch: size.x, overhang: [overhang.y, overhang.x] },
        })
    }
}

/// Returns every section where two waveguides run close enough to couple.
fn find_drawn_couplers(silicon: &WaveguideNets<'_>, process: &ChipProcess) -> Result<Vec<ExtractedCoupler>> {
    let (width, gap) = (process.waveguide.width.nm(), process.coupler.gap.nm());
    let max_gap = ((process.waveguide.pitch.nm() - width) / 3).max(gap + gap / 2);
    let mut runs = silicon.region.find_matching_parallel_runs(max_gap, |[a, b]| a != b || silicon.is_split(a))?;
    runs.retain_mut(|ParallelRun { net_indices: nets, edges }| {
        let centre_points = compute_centre_points(edges.map(|edge| edge.bounds().centre()), width);
        *nets = [0, 1].map(|side| silicon.find_strand_at(nets[side], centre_points[side]));
        nets[0] != nets[1]
    });
    for run in runs.iter_mut().filter(|run| run.net_indices[0] > run.net_indices[1]) {
        run.net_indices.reverse();
        run.edges.reverse();
    }
    // Where a waveguide is cut into several shapes, the parts of one run follow each other in this order.
    runs.sort_unstable_by_key(|run| {
        let (step, min) = (run.edges[0].vector(), run.edges[0].bounds().min);
        (run.net_indices, step.y == 0, if step.y == 0 { (min.y, min.x) } else { (min.x, min.y) })
    });
    let run_groups =
        runs.chunk_by(|a, b| a.net_indices == b.net_indices && a.edges[0].bounds().intersects(b.edges[0].bounds()));
    let build_coupler = |parts: &[ParallelRun]| {
        let sides = [0, 1].map(|side| parts.iter().map(|run| run.edges[side].bounds()).fold(Rect::EMPTY, Rect::union));
        let separation = sides[1].centre() - sides[0].centre();

        let gap_and_length = Some([separation, sides[0].size()].map(|step| step.length().round() as i64));
        ExtractedCoupler {
            nets: parts[0].net_indices,
            centres: compute_centre_points(sides.map(Rect::centre), width),
            gap_and_length_nm: gap_and_length,
        }
    };
    Ok(run_groups.map(build_coupler).collect())
}
