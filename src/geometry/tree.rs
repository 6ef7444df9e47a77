//! A packed R-tree of bounding boxes.

use super::{Point, Rect};

/// The maximum number of children of a node.
const FANOUT: usize = 8;

/// A static spatial index whose queries return indices into the list of boxes that it was built from.
#[derive(Debug, Default)]
pub(crate) struct PackedRTree {
    /// The boxes of each level, from the leaves up to a level of at most [`FANOUT`] boxes.
    levels: Vec<Vec<Rect>>,
    /// The item index of each leaf. Empty if the leaves are in item order.
    item_indices: Vec<u32>,
}

impl PackedRTree {
    /// Builds the tree without sorting, for boxes that are near their list neighbours, such as a polygon's edges.
    pub(crate) fn from_ordered(boxes: Vec<Rect>) -> Self {
        let mut levels = vec![boxes];
        while let Some(level) = levels.last().filter(|level| level.len() > FANOUT) {
            levels.push(level.chunks(FANOUT).map(compute_bounding_box).collect());
        }
        Self { levels, item_indices: Vec::new() }
    }

    /// Builds the tree from boxes in any order, which it sorts by size class and then by Morton code.
    pub(crate) fn new(boxes: &[Rect]) -> Self {
        // Boxes of similar width and height are grouped. Otherwise one long wire would enlarge a whole subtree's box.
        let classify_extent = |extent: i64| u64::from((extent >> 16).max(1).ilog2() / 3);
        let compute_sort_key = |rect: &Rect| {
            (classify_extent(rect.size().x) << 61)
                | (classify_extent(rect.size().y) << 58)
                | compute_morton_code(rect.centre())
        };
        let mut keyed_items: Vec<_> = boxes.iter().map(compute_sort_key).zip(0..).collect();
        keyed_items.sort_unstable();
        let item_indices: Vec<u32> = keyed_items.into_iter().map(|(_, item_index)| item_index).collect();
        Self {
            levels: Self::from_ordered(item_indices.iter().map(|&item_index| boxes[item_index as usize]).collect())
                .levels,
            item_indices,
        }
    }

    pub(crate) fn bounds(&self) -> Rect {
        self.levels.last().map_or(Rect::EMPTY, |level| compute_bounding_box(level))
    }

    /// Visits the index of each box that intersects `rect`.
    pub(crate) fn visit_intersecting(&self, rect: Rect, visit: impl FnMut(usize)) {
        self.visit_matching(|bounds| bounds.intersects(rect), visit);
    }

    /// Visits the index of each box that satisfies `predicate`. If `predicate` is true for a box, it must be true for
    /// every enclosing box.
    pub(crate) fn visit_matching(&self, predicate: impl Fn(Rect) -> bool, mut visit: impl FnMut(usize)) {
        if let Some(top_level) = self.levels.len().checked_sub(1) {
            self.visit_subtrees(top_level, 0, &predicate, &mut visit);
        }
    }

    /// Searches the sibling nodes of `level` that start at `first_index`, and their subtrees.
    fn visit_subtrees(
        &self,
        level: usize,
        first_index: usize,
        predicate: &impl Fn(Rect) -> bool,
        visit: &mut impl FnMut(usize),
    ) {
        // The results are collected in a bit mask, because a branch per box would be hard to predict.
        let boxes = self.levels[level][first_index..].iter().take(FANOUT).enumerate();
        let mut match_mask =
            boxes.fold(0u32, |match_mask, (bit_index, &rect)| match_mask | u32::from(predicate(rect)) << bit_index);
        while match_mask != 0 {
            let index = first_index + match_mask.trailing_zeros() as usize;
            match_mask &= match_mask - 1;
            match level {
                0 => visit(self.item_indices.get(index).map_or(index, |&item_index| item_index as usize)),
                _ => self.visit_subtrees(level - 1, index * FANOUT, predicate, visit),
            }
        }
    }
}

fn compute_bounding_box(boxes: &[Rect]) -> Rect {
    boxes.iter().copied().fold(Rect::EMPTY, Rect::union)
}

/// Returns the Morton code of `point`, which interleaves the upper 29 bits of each coordinate.
fn compute_morton_code(point: Point) -> u64 {
    let spread_bits = |coordinate: i64| {
        let masks = [0x0000_ffff_0000_ffff, 0x00ff_00ff_00ff_00ff, 0x0f0f_0f0f_0f0f_0f0f, u64::MAX / 5, u64::MAX / 3];
        let bits = (coordinate + (1 << 30)) as u64 >> 2;
        [16, 8, 4, 2, 1].into_iter().zip(masks).fold(bits, |bits, (shift, mask)| (bits | bits << shift) & mask)
    };
    spread_bits(point.x) | spread_bits(point.y) << 1
}
