//! Computes the currents in the layout's metal.
//!
//! Each net is sliced into trapezoids, once vertically and once horizontally. Each heater's current follows the path of
//! least resistance through them to a pad, and every border that it crosses is a cross-section of the wire. A second
//! strap or pad carries only the current of the heaters nearest to it, so the results are conservative.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::RuleResult;
use super::circuit::ExtractedWiring;
use crate::base::error::Violation;
use crate::geometry::{Edge, LayerRegion, NetBoundaries, Point};
use crate::optics::HeaterWiring;
use crate::spec::ChipProcess;

/// The electrical loads on a chip's wires and pads, assuming that every heater draws the same current.
#[derive(Debug, Default)]
pub(crate) struct ElectricalLoads {
    /// Each net's cross-section of highest current density: its position, heater count and width in nanometres.
    pub(crate) bottlenecks: Vec<(Point, usize, f64)>,
    /// The position and heater count of each pad.
    pub(crate) pads: Vec<(Point, usize)>,
    /// Each heater's position and series resistance in squares of metal. A shared square counts once per heater.
    pub(crate) series_squares: Vec<(Point, f64)>,
}

/// The geometry of a net, translated so that its first pad is at the origin.
#[derive(PartialEq, Eq, Hash)]
struct NetGeometry {
    rings: Vec<Vec<Point>>,
    pads: Vec<Point>,
    contacts: Vec<Point>,
}

/// The current distribution in one net.
#[derive(Default)]
struct CurrentDistribution {
    /// The position, heater count and width of the cross-section of highest current density.
    bottleneck: Option<(Point, usize, f64)>,
    /// The number of heaters whose current each pad carries.
    pad_heater_counts: Vec<usize>,
    /// The series resistance of each contact, in squares.
    series_squares: Vec<f64>,
}

/// A trapezoid of metal with vertical sides. Each array holds the values at the left and right sides.
struct Trapezoid {
    x: [i64; 2],
    bottom: [f64; 2],
    top: [f64; 2],
    /// The index of each adjacent trapezoid, with the midpoint and width of the shared border.
    borders: Vec<(usize, Point, f64)>,
}

/// Checks a heater's current at DAC full scale. Returns `None` if the process has no `heater.max_current`.
pub(crate) fn check_heater_current(process: &ChipProcess) -> Option<RuleResult> {
    let (name, heater) = ("heater-current", &process.heater);
    let (limit, current) = (heater.max_current?, process.build_heater_model(1).compute_full_scale_current());
    let message = format!("at full scale a heater carries {current:.3}, but `heater.max_current` is {limit}");
    let violation = (current.si() > limit.si() * (1.0 + 1e-9)).then(|| Violation::new(name, message));
    Some(RuleResult { name: name.to_owned(), violations: Vec::from_iter(violation) })
}

impl ElectricalLoads {
    /// Estimates the loads of one core without a layout, assuming that each heater has dedicated wires to its pads.
    pub(crate) fn from_planned_wiring(wiring: &[HeaterWiring], process: &ChipProcess) -> Self {
        let (mut loads, mut return_pad_loads) = (Self::default(), BTreeMap::new());
        for HeaterWiring { position, lead_resistance, return_pad_index } in wiring {
            let position = Point::new(position[0].nm(), position[1].nm());
            let square_count = (*lead_resistance - process.package.bump) / process.wire.sheet_resistance;
            loads.series_squares.push((position, if square_count.is_finite() { square_count } else { 0.0 }));
            loads.bottlenecks.push((position, 1, process.wire.width.nm() as f64));
            loads.pads.push((position, 1));
            return_pad_loads.entry(return_pad_index).or_insert((position, 0)).1 += 1;
        }
        loads.pads.extend(return_pad_loads.into_values());
        loads
    }

    /// Computes the loads from the layout's `metal` and the `wiring` extracted from it.
    pub(crate) fn new(metal: &LayerRegion, wiring: &ExtractedWiring<'_>) -> Self {
        let heaters: Vec<_> = wiring.heaters.values().flatten().collect();
        let mut contacts = vec![Vec::new(); metal.net_count()];
        for (index, heater) in heaters.iter().enumerate() {
            heater.contacts.iter().for_each(|&(net_index, position)| contacts[net_index].push((position, index)));
        }
        contacts.iter_mut().for_each(|contacts| contacts.sort_unstable());
        let boundaries = NetBoundaries::new(metal);
        let translate_net = |(net_index, contacts): (usize, &Vec<(Point, usize)>)| {
            let origin = wiring.pads[net_index].first().filter(|_| !contacts.is_empty())?.position;
            let translate_ring = |ring: Vec<Point>| ring.into_iter().map(|point| point - origin).collect();
            let geometry = NetGeometry {
                rings: boundaries.assemble_rings(net_index).into_iter().map(translate_ring).collect(),
                pads: wiring.pads[net_index].iter().map(|pad| pad.position - origin).collect(),
                contacts: contacts.iter().map(|&(position, _)| position - origin).collect(),
            };
            Some((net_index, origin, geometry))
        };
        let nets: Vec<_> = contacts.par_iter().enumerate().filter_map(translate_net).collect();

        let mut loads =
            Self { series_squares: heaters.iter().map(|heater| (heater.centre, 0.0)).collect(), ..Self::default() };
        let mut distribution_cache = FxHashMap::default();
        for (net_index, origin, geometry) in &nets {
            let distribution = distribution_cache.entry(geometry).or_insert_with(|| geometry.compute_currents());
            loads.bottlenecks.extend(
                distribution
                    .bottleneck
                    .map(|(position, heater_count, width)| (position + *origin, heater_count, width)),
            );
            loads.pads.extend(
                geometry
                    .pads
                    .iter()
                    .map(|&position| position + *origin)
                    .zip(distribution.pad_heater_counts.iter().copied()),
            );
            contacts[*net_index]
                .iter()
                .zip(&distribution.series_squares)
                .for_each(|(&(_, heater_index), square_count)| loads.series_squares[heater_index].1 += square_count);
        }
        loads
    }
}

impl NetGeometry {
    /// Computes the current distribution by combining the vertical and horizontal slicings.
    fn compute_currents(&self) -> CurrentDistribution {
        let transpose = |point: Point| Point::new(point.y, point.x);
        let (vertical, horizontal) =
            (self.compute_currents_across_cuts(|point| point), self.compute_currents_across_cuts(transpose));
        let bottlenecks = vertical.bottleneck.into_iter().chain(
            horizontal.bottleneck.map(|(position, heater_count, width)| (transpose(position), heater_count, width)),
        );
        CurrentDistribution {
            bottleneck: bottlenecks.max_by(compare_current_density),
            pad_heater_counts: vertical
                .pad_heater_counts
                .iter()
                .zip(horizontal.pad_heater_counts)
                .map(|(&a, b)| a.max(b))
                .collect(),
            series_squares: vertical.series_squares.iter().zip(horizontal.series_squares).map(|(a, b)| a + b).collect(),
        }
    }

    /// Computes the currents across vertical cuts, after applying `transform` to every point.
    fn compute_currents_across_cuts(&self, transform: impl Fn(Point) -> Point) -> CurrentDistribution {
        let edges = self.rings.iter().flat_map(|ring| ring.iter().zip(ring.iter().cycle().skip(1)));
        let edges =
            edges.map(|(&a, &b)| Edge { from: transform(a).min(transform(b)), to: transform(a).max(transform(b)) });
        let trapezoids = slice_into_trapezoids(edges.filter(|edge| edge.from.x != edge.to.x).collect());
        let locate_point = |&point: &Point| find_nearest_trapezoid(&trapezoids, transform(point));

        // Dijkstra's algorithm finds each trapezoid's nearest pad and the next trapezoid on the path to that pad.
        let mut routes = vec![None; trapezoids.len()];
        let sources = self
            .pads
            .iter()
            .enumerate()
            .filter_map(|(pad_index, position)| Some((Reverse(0), locate_point(position)?, pad_index, None)));
        let mut queue: BinaryHeap<(Reverse<u64>, usize, usize, Option<usize>)> = sources.collect();
        while let Some((Reverse(cost), index, pad_index, predecessor)) = queue.pop() {
            if routes[index].is_none() {
                routes[index] = Some((pad_index, predecessor));
                let cost = (f64::from_bits(cost) + trapezoids[index].compute_squares()).to_bits();
                queue.extend(
                    trapezoids[index]
                        .borders
                        .iter()
                        .map(|&(next_index, ..)| (Reverse(cost), next_index, pad_index, Some(index))),
                );
            }
        }
        let trace_path = |contact: &Point| std::iter::successors(locate_point(contact), |&index| routes[index]?.1);
        let mut heater_counts = vec![0; trapezoids.len()];
        self.contacts.iter().flat_map(trace_path).for_each(|index| heater_counts[index] += 1);

        let mut distribution =
            CurrentDistribution { pad_heater_counts: vec![0; self.pads.len()], ..CurrentDistribution::default() };
        for (index, trapezoid) in trapezoids.iter().enumerate().filter(|&(index, _)| heater_counts[index] > 0) {
            match routes[index] {
                Some((pad_index, None)) => distribution.pad_heater_counts[pad_index] += heater_counts[index],
                Some((_, Some(next_index))) => {
                    let border = trapezoid.borders.iter().find(|border| border.0 == next_index);
                    let bottleneck = border.map(|&(_, position, width)| (position, heater_counts[index], width));
                    distribution.bottleneck =
                        distribution.bottleneck.into_iter().chain(bottleneck).max_by(compare_current_density);
                }
                None => {}
            }
        }
        let sum_squares = |contact| {
            trace_path(contact).map(|index| trapezoids[index].compute_squares() * heater_counts[index] as f64).sum()
        };
        CurrentDistribution { series_squares: self.contacts.iter().map(sum_squares).collect(), ..distribution }
    }
}

impl Trapezoid {
    /// Returns the horizontal resistance in squares: the length divided by the mean height.
    fn compute_squares(&self) -> f64 {
        let height = (self.top[0] + self.top[1] - self.bottom[0] - self.bottom[1]) / 2.0;
        (self.x[1] - self.x[0]) as f64 / height.max(1.0)
    }

    /// Returns the ratio of a slanted wire's width to the height of a vertical cut through it.
    fn compute_slant_factor(&self) -> f64 {
        let [bottom, top] = [self.bottom, self.top].map(|y| (y[1] - y[0]) / (self.x[1] - self.x[0]) as f64);
        (1.0 + (bottom * top).clamp(0.0, 1.0)).sqrt().recip()
    }
}

/// Orders two cross-sections by heater count per unit width.
fn compare_current_density(a: &(Point, usize, f64), b: &(Point, usize, f64)) -> std::cmp::Ordering {
    (a.1 as f64 * b.2).total_cmp(&(b.1 as f64 * a.2))
}

/// Slices the polygon bounded by `edges`, each directed left to right, into trapezoids ordered by x and then by y.
fn slice_into_trapezoids(mut edges: Vec<Edge>) -> Vec<Trapezoid> {
    let mut cut_positions: Vec<_> = edges.iter().flat_map(|edge| [edge.from.x, edge.to.x]).collect();
    cut_positions.sort_unstable();
    cut_positions.dedup();
    edges.sort_unstable_by_key(|edge| Reverse(edge.from.x));
    let (mut trapezoids, mut active_edges, mut previous_column) = (Vec::<Trapezoid>::new(), Vec::<Edge>::new(), 0..0);
    for x in cut_positions.windows(2).map(|pair| [pair[0], pair[1]]) {
        active_edges.retain(|edge| edge.to.x > x[0]);
        active_edges.extend(std::iter::from_fn(|| edges.pop_if(|edge| edge.from.x == x[0])));
        let interpolate_y = |edge: &Edge, x: i64| {
            edge.from.y as f64 + (edge.vector().y * (x - edge.from.x)) as f64 / edge.vector().x as f64
        };
        let mut heights: Vec<_> = active_edges.iter().map(|edge| x.map(|x| interpolate_y(edge, x))).collect();
        heights.sort_by(|a, b| (a[0] + a[1]).total_cmp(&(b[0] + b[1])));
        let column_start = trapezoids.len();
        for pair in heights.chunks_exact(2) {
            let mut trapezoid = Trapezoid { x, bottom: pair[0], top: pair[1], borders: Vec::new() };
            previous_column.start += trapezoids[previous_column.clone()]
                .iter()
                .take_while(|left| left.top[1] <= trapezoid.bottom[0])
                .count();
            let trapezoid_index = trapezoids.len();
            for (index, left) in previous_column.clone().zip(&mut trapezoids[previous_column.clone()]) {
                let (low, high) = (left.bottom[1].max(trapezoid.bottom[0]), left.top[1].min(trapezoid.top[0]));
                if high <= low {
                    break;
                }
                let (midpoint, width) = (Point::from_rounded([x[0] as f64, (low + high) / 2.0]), high - low);
                let width = width * left.compute_slant_factor().min(trapezoid.compute_slant_factor());
                left.borders.push((trapezoid_index, midpoint, width));
                trapezoid.borders.push((index, midpoint, width));
            }
            trapezoids.push(trapezoid);
        }
        previous_column = column_start..trapezoids.len();
    }
    trapezoids
}

/// Returns the index of the trapezoid that contains `point`, or else of the nearest one in its column.
fn find_nearest_trapezoid(trapezoids: &[Trapezoid], point: Point) -> Option<usize> {
    let column_start = trapezoids.partition_point(|slice| slice.x[1] < point.x);
    let column = (column_start..trapezoids.len()).take_while(|&index| trapezoids[index].x[0] <= point.x);
    let compute_distance = |&index: &usize| {
        let (Trapezoid { x, bottom, top, .. }, y) = (&trapezoids[index], point.y as f64);
        let interpolate_y = |[a, b]: [f64; 2]| a + (b - a) * (point.x - x[0]) as f64 / (x[1] - x[0]) as f64;
        (interpolate_y(*bottom) - y).max(y - interpolate_y(*top))
    };
    column.min_by(|a, b| compute_distance(a).total_cmp(&compute_distance(b)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the currents in a bar 10 wide and 1000 long, with nine contacts and a pad at each x in `pad_positions`.
    fn compute_bar_currents(pad_positions: &[i64]) -> CurrentDistribution {
        let stub_vertices = (1..10).flat_map(|stub_index| {
            [
                (100 * stub_index - 5, 10),
                (100 * stub_index - 5, 30),
                (100 * stub_index + 5, 30),
                (100 * stub_index + 5, 10),
            ]
        });
        let ring = [(1000, 0), (0, 0), (0, 10)].into_iter().chain(stub_vertices).chain([(1000, 10)]);
        NetGeometry {
            rings: vec![ring.map(|(x, y)| Point::new(x, y)).collect()],
            pads: pad_positions.iter().map(|&x| Point::new(x, 5)).collect(),
            contacts: (1..10).map(|stub_index| Point::new(100 * stub_index, 25)).collect(),
        }
        .compute_currents()
    }

    #[test]
    fn shared_return_current_is_divided_among_pads() {
        let (one_pad, two_pads) = (compute_bar_currents(&[1]), compute_bar_currents(&[1, 999]));
        assert_eq!(
            (one_pad.bottleneck.map(|(_, heater_count, width)| (heater_count, width)), &one_pad.pad_heater_counts[..]),
            (Some((9, 10.0)), &[9][..])
        );
        assert_eq!(two_pads.bottleneck.map(|(_, heater_count, _)| heater_count), Some(5));
        // Contacts are ten squares apart. From the pad to the last contact, the segments carry 9, 8, … 1 heaters.
        assert!((one_pad.series_squares[8] / 450.0 - 1.0).abs() < 0.1, "{:?}", one_pad.series_squares);
    }
}
