//! Finds pairs of nearby shape instances, and evaluates each distinct case once.

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::{LayerRegion, ShapeInstance};
use crate::base::error::Result;
use crate::geometry::shape::rotate_45_degrees;
use crate::geometry::work_budget::{WORK_PER_ITEM, WORK_PER_STORED_ITEM, WorkBudget};
use crate::geometry::{Point, Rect};

const INSTANCES_PER_BATCH: usize = 4096;
const BOX_TESTS_PER_WORK_UNIT: u64 = 4;
/// The base limit on pairs of instances with nearby bounding boxes. The limit grows by [`NEIGHBOURS_PER_INSTANCE`] for
/// each instance, up to [`MAX_NEIGHBOURS`].
const BASE_NEIGHBOUR_LIMIT: u64 = 8_000_000;
const NEIGHBOURS_PER_INSTANCE: u64 = 32;
const MAX_NEIGHBOURS: u64 = 100_000_000;
/// The case cache is cleared above this size, because the cases of an irregular layout do not repeat.
const MAX_CACHED_CASES: usize = 1 << 20;

/// The indices of two shapes or outlines, and the offset of the second from the first.
pub(crate) type PairCase = (usize, usize, Point);

/// Evaluates the pairs of an instance of `first` and an instance of `second` within `max_distance`, and returns the
/// findings of the distinct cases.
///
/// `select_geometry` maps an instance to its shape or outline index, and `evaluate_case` returns a case's finding, if
/// any. `visit` receives, for each pair with a finding, the instance indices, the finding's index in the returned list
/// and the finding. If both regions are the same, each pair occurs once, and each instance is also paired with itself.
pub(crate) fn evaluate_nearby_pairs<T: Send>(
    [first, second]: [&LayerRegion; 2],
    max_distance: i64,
    select_geometry: impl Fn(&ShapeInstance) -> u32 + Sync,
    evaluate_case: impl Fn(PairCase, &WorkBudget) -> Result<Option<T>> + Sync,
    mut visit: impl FnMut([usize; 2], usize, &T) -> Result<()>,
) -> Result<Vec<T>> {
    let is_same_region = std::ptr::eq(first, second);
    let mut budget = WorkBudget::for_items(first.distinct_edge_count() + second.distinct_edge_count());
    let mut neighbour_budget = WorkBudget::new(BASE_NEIGHBOUR_LIMIT + 4 * second.instances.len() as u64);
    let (mut case_indices, mut finding_indices, mut findings) = (FxHashMap::default(), Vec::new(), Vec::new());
    let search_bounds = second.bounds().expanded(max_distance);
    for (batch_index, instances) in first.instances.chunks(INSTANCES_PER_BATCH).enumerate() {
        // The budgets grow batch by batch, so that a large stack of overlapping shapes is rejected early.
        budget.limit += WORK_PER_ITEM * instances.len() as u64;
        neighbour_budget.limit =
            MAX_NEIGHBOURS.min(neighbour_budget.limit + NEIGHBOURS_PER_INSTANCE * instances.len() as u64);
        if case_indices.len() > MAX_CACHED_CASES {
            case_indices.clear();
            finding_indices.clear();
        }
        let find_neighbours = |(first_index, instance): (usize, &ShapeInstance)| {
            let (first_index, mut neighbour_indices) = (batch_index * INSTANCES_PER_BATCH + first_index, Vec::new());
            let bounds: Rect = first.instance_bounds(instance);
            let compute_rotated_bounds = |region: &LayerRegion, instance: &ShapeInstance| {
                region.shape(instance).rotated_bounds.translated(rotate_45_degrees(instance.position))
            };
            let (rotated_bounds, mut box_test_count) =
                (compute_rotated_bounds(first, instance).expanded(2 * max_distance), 0);
            if bounds.intersects(search_bounds) {
                second.tree.visit_intersecting(bounds.expanded(max_distance), |second_index| {
                    box_test_count += 1;
                    let is_near = (!is_same_region || first_index <= second_index)
                        && rotated_bounds.intersects(compute_rotated_bounds(second, &second.instances[second_index]));
                    neighbour_indices.extend(is_near.then_some(second_index));
                });
            }
            budget.consume(box_test_count / BOX_TESTS_PER_WORK_UNIT)?;
            neighbour_budget.consume(neighbour_indices.len() as u64).map(|()| (first_index, neighbour_indices))
        };
        let neighbour_lists: Vec<_> =
            instances.par_iter().enumerate().with_min_len(256).map(find_neighbours).collect::<Result<_>>()?;

        let (mut new_cases, mut pair_cases) = (Vec::new(), Vec::new());
        for (first_index, second_index) in neighbour_lists.iter().flat_map(|(first_index, second_indices)| {
            second_indices.iter().map(|second_index| (*first_index, *second_index))
        }) {
            let (a, b) = (&first.instances[first_index], &second.instances[second_index]);
            let case = (select_geometry(a) as usize, select_geometry(b) as usize, b.position - a.position);
            let case_index = *case_indices.entry(case).or_insert_with(|| {
                new_cases.push(case);
                finding_indices.len() + new_cases.len() - 1
            });
            pair_cases.push(([first_index, second_index], case_index));
            if case_index + 1 == finding_indices.len() + new_cases.len() {
                budget.consume(WORK_PER_STORED_ITEM)?;
            }
        }
        for finding in new_cases.into_par_iter().map(|case| evaluate_case(case, &budget)).collect::<Result<Vec<_>>>()? {
            finding_indices.push(finding.is_some().then_some(findings.len()));
            findings.extend(finding);
        }
        for (pair, case_index) in pair_cases {
            finding_indices[case_index]
                .map_or(Ok(()), |finding_index| visit(pair, finding_index, &findings[finding_index]))?;
        }
    }
    Ok(findings)
}
