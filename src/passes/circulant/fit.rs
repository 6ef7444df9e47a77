//! Fits a block by a circulant with a scale on each row: B[i][j] ≈ scale[i] · w[(i − j) mod K].

/// The number of alternating least-squares iterations. An exact fit needs none; they refine an inexact fit's residual.
const ITERATION_COUNT: usize = 4;

/// The top-left submatrix of a K×K block of weights, where K is `size`.
pub(crate) struct WeightBlock {
    pub(crate) size: usize,
    pub(crate) column_count: usize,
    /// The entries, in row-major order.
    pub(crate) entries: Vec<f64>,
}

/// A circulant with a scale factor on each row.
pub(crate) struct CirculantFit {
    pub(crate) scales: Vec<f64>,
    /// The circulant's first column.
    pub(crate) first_column: Vec<f64>,
}

impl WeightBlock {
    pub(crate) fn row_count(&self) -> usize {
        self.entries.len() / self.column_count
    }

    /// Returns the sum of the squared entries of `row`.
    pub(crate) fn compute_row_squared_norm(&self, row: usize) -> f64 {
        self.iter_row(row).map(|(_, entry)| entry * entry).sum()
    }

    /// Returns the sum of the squared residuals of a fit in `row`.
    pub(crate) fn compute_row_squared_error(
        &self,
        CirculantFit { scales, first_column }: &CirculantFit,
        row: usize,
    ) -> f64 {
        self.iter_row(row).map(|(diagonal, entry)| (entry - scales[row] * first_column[diagonal]).powi(2)).sum()
    }

    /// Returns the least-squares circulant with every row scale fixed at 1.
    pub(crate) fn fit_unscaled_circulant(&self) -> CirculantFit {
        let scales = vec![1.0; self.row_count()];
        CirculantFit { first_column: self.solve_first_column(&scales), scales }
    }

    /// Returns a circulant with row scales, fitted by alternating least squares from a greedy initial fit.
    pub(crate) fn fit_scaled_circulant(&self) -> CirculantFit {
        let mut fit = self.build_greedy_fit();
        for _ in 0..ITERATION_COUNT {
            fit.first_column = self.solve_first_column(&fit.scales);
            fit.scales = (0..self.row_count()).map(|row| self.solve_row_scale(row, &fit.first_column)).collect();
        }
        fit
    }

    /// Returns the factor by which a fit amplifies the core's errors, relative to a circulant whose entries are all
    /// used.
    /// It is about 1 for a full K×K block.
    pub(crate) fn compute_error_amplification(&self, CirculantFit { scales, first_column }: &CirculantFit) -> f64 {
        let sum_squares = |values: &[f64]| values.iter().map(|value| value * value).sum::<f64>();
        (sum_squares(scales) * sum_squares(first_column) * self.column_count as f64
            / self.size as f64
            / sum_squares(&self.entries))
        .sqrt()
    }

    /// Returns each entry of `row` with the index of its cyclic diagonal, as (diagonal, entry).
    fn iter_row(&self, row: usize) -> impl Iterator<Item = (usize, f64)> {
        let entries = self.entries[row * self.column_count..][..self.column_count].iter().enumerate();
        entries.map(move |(column, &entry)| ((row + self.size - column) % self.size, entry))
    }

    /// Builds an initial fit one row at a time. The next row is the one with the largest sum of squares on the
    /// diagonals already known, because its scale is best conditioned. A row without known diagonals has a free scale,
    /// whose sign is chosen to keep the spectrum flat.
    fn build_greedy_fit(&self) -> CirculantFit {
        let (row_count, size) = (self.row_count(), self.size);
        let mut fit = CirculantFit { scales: vec![0.0; row_count], first_column: vec![0.0; size] };
        let squared_norms: Vec<f64> = (0..row_count).map(|row| self.compute_row_squared_norm(row)).collect();
        let (mut remaining_rows, mut known_squares) =
            (Vec::from_iter((0..row_count).filter(|&row| squared_norms[row] > 0.0)), vec![0.0; row_count]);
        let select_next_row = |remaining_rows: &[usize], known_squares: &[f64]| {
            let get_priority = |position: &usize| {
                [known_squares[remaining_rows[*position]], squared_norms[remaining_rows[*position]]].map(f64::to_bits)
            };
            (0..remaining_rows.len()).max_by_key(get_priority)
        };
        while let Some(position) = select_next_row(&remaining_rows, &known_squares) {
            let row = remaining_rows.swap_remove(position);
            let scale = Some(self.solve_row_scale(row, &fit.first_column))
                .filter(|scale| scale.is_normal())
                .unwrap_or_else(|| {
                    let largest = self.iter_row(row).max_by(|a, b| a.1.abs().total_cmp(&b.1.abs()));
                    let (diagonal, entry) = largest.unwrap_or_default();
                    // The Rudin–Shapiro signs, whose spectrum nowhere exceeds √2 times its mean.
                    if (diagonal & (diagonal >> 1)).count_ones() % 2 == 0 { entry } else { -entry }
                });
            fit.scales[row] = scale;
            for (diagonal, entry) in self.iter_row(row) {
                if fit.first_column[diagonal] == 0.0 && entry != 0.0 {
                    fit.first_column[diagonal] = entry / scale;
                    for column in (0..self.column_count).filter(|column| (diagonal + column) % size < row_count) {
                        let affected_row = (diagonal + column) % size;
                        known_squares[affected_row] += self.entries[affected_row * self.column_count + column].powi(2);
                    }
                }
            }
        }
        fit
    }

    /// Returns the least-squares scale of `row` for a given `first_column`.
    fn solve_row_scale(&self, row: usize, first_column: &[f64]) -> f64 {
        divide_or_zero(self.iter_row(row).fold([0.0; 2], |sums, (diagonal, entry)| {
            [sums[0] + entry * first_column[diagonal], sums[1] + first_column[diagonal] * first_column[diagonal]]
        }))
    }

    /// Returns the least-squares first column of the circulant for given row `scales`.
    fn solve_first_column(&self, scales: &[f64]) -> Vec<f64> {
        let mut sums = vec![[0.0; 2]; self.size];
        for (row, scale) in scales.iter().enumerate() {
            self.iter_row(row).for_each(|(diagonal, entry)| {
                sums[diagonal] = [sums[diagonal][0] + entry * scale, sums[diagonal][1] + scale * scale]
            });
        }
        sums.into_iter().map(divide_or_zero).collect()
    }
}

/// Returns `numerator` / `denominator`, or 0 if the quotient is not finite.
fn divide_or_zero([numerator, denominator]: [f64; 2]) -> f64 {
    Some(numerator / denominator).filter(|quotient| quotient.is_finite()).unwrap_or(0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fit_recovers_sparse_rounded_submatrix_of_scaled_circulant() {
        let mut rng = fastrand::Rng::with_seed(1);
        for case in 0..2000 {
            let size = 1 << rng.u32(0..6);
            let (row_count, column_count, zero_probability) =
                (rng.usize(1..=size), rng.usize(1..=size), [0.0, 0.3, 0.8][case % 3]);
            let mut sample_sparse =
                |zero_probability: f64| if rng.f64() < zero_probability { 0.0 } else { rng.f64() - 0.5 };
            let first_column: Vec<f64> = (0..size).map(|_| sample_sparse(zero_probability)).collect();
            let scales: Vec<f64> = (0..row_count).map(|_| sample_sparse(zero_probability / 3.0).powi(5)).collect();
            let compute_entry = |k: usize| {
                f64::from(
                    (scales[k / column_count] * first_column[(k / column_count + size - k % column_count) % size])
                        as f32,
                )
            };
            let block =
                WeightBlock { size, column_count, entries: (0..row_count * column_count).map(compute_entry).collect() };
            let fit = block.fit_scaled_circulant();
            assert!(
                (0..row_count).all(
                    |row| block.compute_row_squared_error(&fit, row) <= 1e-10 * block.compute_row_squared_norm(row)
                ),
                "case {case}"
            );
        }
    }

    #[test]
    fn row_scales_reduce_large_fit_error_of_random_block() {
        let mut rng = fastrand::Rng::with_seed(2);
        let block = WeightBlock { size: 16, column_count: 16, entries: (0..256).map(|_| rng.f64() - 0.5).collect() };
        let squared_norm: f64 = (0..16).map(|row| block.compute_row_squared_norm(row)).sum();
        let compute_relative_error = |fit: CirculantFit| {
            (0..16).map(|row| block.compute_row_squared_error(&fit, row)).sum::<f64>() / squared_norm
        };
        // The unscaled fit is a projection onto 16 of 256 dimensions.
        assert!((compute_relative_error(block.fit_unscaled_circulant()) - 15.0 / 16.0).abs() < 0.05);
        assert!(
            (0.7..compute_relative_error(block.fit_unscaled_circulant()))
                .contains(&compute_relative_error(block.fit_scaled_circulant()))
        );
    }
}
