//! The interlocking keys along the seams between a plate's tiles.

use crate::ir::diffractive::Seams;
use crate::spec::grid::Grid;

impl Seams {
    /// Returns the row and column of the tile that contains the pixel at `row` and `column`.
    ///
    /// Each tile has two keys into the tile below it and two into the tile to its right. Their positions differ between
    /// adjacent tiles, and between the 25 values of `key_pattern`.
    pub(crate) fn find_tile(&self, grid: Grid, key_pattern: usize, row: usize, column: usize) -> (usize, usize) {
        // Returns the tile's index along one axis, the offset within that tile, and the tile's length.
        let locate_pixel = |cuts: &[usize], size: usize, coordinate: usize| {
            let index = cuts.partition_point(|&cut| cut <= coordinate);
            let start = index.checked_sub(1).map_or(0, |previous_index| cuts[previous_index]);
            (index, coordinate - start, cuts.get(index).unwrap_or(&size) - start)
        };
        let vertical = locate_pixel(&self.rows, grid.rows, row);
        let horizontal = locate_pixel(&self.columns, grid.columns, column);
        let select_tile = |(index, depth, _): (usize, usize, usize), (_, offset, length): (usize, usize, usize)| {
            let is_on_key = || {
                let key_slots = [3 + key_pattern % 5, 9 + (key_pattern / 5 + vertical.0 + 2 * horizontal.0) % 5];
                offset > self.key && key_slots.contains(&(16 * offset / length))
            };
            index - usize::from(index > 0 && depth < self.key && is_on_key())
        };
        (select_tile(vertical, horizontal), select_tile(horizontal, vertical))
    }
}
