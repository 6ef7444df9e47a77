//! Decomposes unitaries into the phases of a universal mesh.
//!
//! Assumes that each `unitary` op holds orthogonal matrices. Replaces it with a `mesh` op whose phases lie in [0, 2π)
//! and implement the same matrices to rounding error.

mod nulling;
mod ordering;
mod phases;
pub(crate) mod table;

use faer::MatRef;
use num_complex::Complex64;
use rayon::prelude::*;

use self::nulling::GivensDecomposition;
#[cfg(feature = "python")]
pub(crate) use self::nulling::MAX_UNBATCHED_SIZE;
use crate::base::error::{Error, Result, ensure};
use crate::ir::{Graph, Op, PerTile};
use crate::optics::{MeshKind, MeshTopology};

/// The largest N of an N×N unitary.
pub(crate) const MAX_SIZE: usize = 8192;

/// The minimum tolerance for a matrix's deviation from unitarity, measured at the entry that deviates most.
const MIN_TOLERANCE: f64 = 1e-10;

/// The numbers of decimals at which a matrix counts as rounded. NumPy prints 8.
const ROUNDED_DECIMALS: std::ops::RangeInclusive<i32> = 6..=12;

/// The phases at which a mesh implements one unitary.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct MeshPhases {
    /// The arrangement of the mesh's MZIs.
    pub(crate) topology: MeshTopology,
    /// The size N of the N×N unitary.
    pub(crate) mode_count: usize,
    /// The phases in radians, column by column in the order of [`MeshTopology::iter_shifters`].
    pub(crate) phases: Vec<f64>,
}

/// Decomposes `unitary` for a mesh of `kind`. The matrix must be unitary to the precision `epsilon` of its storage
/// type, or to the number of decimals that it was rounded to.
pub(crate) fn decompose_unitary(unitary: MatRef<'_, Complex64>, kind: MeshKind, epsilon: f64) -> Result<MeshPhases> {
    let topology = get_topology(kind)?;
    let (mode_count, column_count) = unitary.shape();
    ensure!(
        mode_count == column_count && mode_count > 0,
        "a unitary is square, but this matrix is {mode_count}×{column_count}"
    );
    ensure!(mode_count <= MAX_SIZE, "the matrix is {mode_count}×{mode_count}, past the limit of {MAX_SIZE}×{MAX_SIZE}");
    let iter_entries = || unitary.col_iter().flat_map(|column| column.iter());
    let is_f32_value = |part: f64| f64::from(part as f32) == part;
    let is_single_precision = iter_entries().all(|entry| is_f32_value(entry.re) && is_f32_value(entry.im));
    let epsilon = if is_single_precision { epsilon.max(f32::EPSILON.into()) } else { epsilon };

    let mut phases = vec![0.0; mode_count * mode_count];
    // Rounding changes each part by at most half a step, and so a product of two unit columns by at most √(2N) steps.
    let rounding_error = find_decimal_step(unitary).map_or(0.0, |step| 2.0 * (mode_count as f64).sqrt() * step);
    let tolerance = (128.0 * epsilon).max(rounding_error).clamp(MIN_TOLERANCE, 1e-2);
    let result = solve_mesh_phases(topology, tolerance, |row, column| unitary[(row, column)], mode_count, &mut phases);
    ensure!(result.is_ok() || iter_entries().all(|entry| entry.is_finite()), "the matrix has NaN or infinite entries");
    result.map(|()| MeshPhases { topology, mode_count, phases })
}

/// Returns the topology of the meshes of `kind`, or an error if they do not implement every unitary.
pub(crate) fn get_topology(kind: MeshKind) -> Result<MeshTopology> {
    if let Some(topology) = kind.capabilities().universal_topology {
        return Ok(topology);
    }
    let error = Error::new(format!("`{kind}` is not a universal mesh, so a unitary cannot be decomposed for it"));
    Err(error.hint(format!("use clements or reck; `compile --mesh {kind}` takes a whole model")))
}

/// Replaces every `unitary` op in `graph` with the phases of a mesh of `kind`.
pub fn run(graph: &mut Graph, kind: MeshKind) -> Result<()> {
    let topology = get_topology(kind)?;
    for node_id in graph.topological_order() {
        let node = &mut graph[node_id];
        let Op::Unitary(matrices) = &node.op else { continue };
        let (width, mode_count) = (matrices.width, matrices.width.isqrt());
        let mut phases = PerTile::filled(matrices.tile_count(), width, 0.0);
        let tiles = matrices.values.par_chunks(width).zip(phases.values.par_chunks_mut(width));
        tiles.try_for_each(|(matrix, phases)| {
            solve_mesh_phases(
                topology,
                MIN_TOLERANCE,
                |row, column| matrix[row * mode_count + column].into(),
                mode_count,
                phases,
            )
        })?;
        node.op = Op::Mesh(kind, phases);
    }
    Ok(())
}

impl MeshPhases {
    /// Returns the index and the phases of each column. The column of `out` shifters is last.
    pub(crate) fn iter_columns(&self) -> impl Iterator<Item = (usize, &[f64])> {
        let mut remaining_phases = &self.phases[..];
        (0..=self.topology.mzi_column_count(self.mode_count)).map_while(move |column| {
            Some((column, remaining_phases.split_off(..self.topology.column_shifter_count(self.mode_count, column))?))
        })
    }

    /// Returns the column, mode, role and phase of each shifter.
    #[cfg(test)]
    fn iter_shifters(&self) -> impl Iterator<Item = (usize, usize, crate::optics::Role, f64)> {
        self.iter_columns().flat_map(|(column, phases)| {
            let modes_and_roles = self.topology.iter_shifters(self.mode_count, column);
            modes_and_roles.zip(phases).map(move |((mode, role), &phase)| (column, mode, role, phase))
        })
    }
}

/// Returns the largest power of ten, within [`ROUNDED_DECIMALS`], that divides every real and imaginary part.
fn find_decimal_step(matrix: MatRef<'_, Complex64>) -> Option<f64> {
    let mut scales = ROUNDED_DECIMALS.map(|decimals| 10f64.powi(decimals));
    let is_rounded = |&scale: &f64| {
        let mut parts = matrix.col_iter().flat_map(|column| column.iter()).flat_map(|entry| [entry.re, entry.im]);
        parts.all(|part| (part - (part * scale).round() / scale).abs() <= f64::EPSILON)
    };
    scales.find(is_rounded).map(f64::recip)
}

/// Fills `phases` for the matrix with the entries `get_entry(row, column)`. Returns an error if the matrix deviates
/// from unitarity by more than `tolerance`.
fn solve_mesh_phases(
    topology: MeshTopology,
    tolerance: f64,
    get_entry: impl Fn(usize, usize) -> Complex64 + Sync,
    mode_count: usize,
    phases: &mut [f64],
) -> Result<()> {
    let decomposition = GivensDecomposition::new(topology, mode_count, get_entry, tolerance).map_err(|deviation| {
        Error::new(format!(
            "the matrix is not unitary: the deviation is {deviation:.1e}, and the tolerance is {tolerance:.1e}"
        ))
        .hint("the nearest unitary is u @ vh, from u, s, vh = numpy.linalg.svd(matrix)")
    })?;
    phases::compute_mesh_phases(topology, &decomposition, phases);
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use faer::Mat;

    use super::*;
    use crate::optics::Role;
    use crate::optics::mzi;

    fn generate_random_unitary(size: usize, seed: u64) -> Mat<Complex64> {
        let mut rng = fastrand::Rng::with_seed(seed);
        Mat::from_fn(size, size, |_, _| Complex64::new(rng.f64() - 0.5, rng.f64() - 0.5)).qr().compute_Q()
    }

    /// Asserts that every universal mesh reproduces `unitary` to rounding error.
    fn assert_round_trip(unitary: &Mat<Complex64>) {
        for &kind in MeshKind::UNIVERSAL {
            let mesh = decompose_unitary(unitary.as_ref(), kind, f64::EPSILON).unwrap();
            assert!(mesh.phases.iter().all(|phase| (0.0..TAU).contains(phase)));
            let mut product = Mat::<Complex64>::identity(mesh.mode_count, mesh.mode_count);
            for (_, mode, role, phase) in mesh.iter_shifters() {
                for column in 0..mesh.mode_count {
                    if role == Role::Theta {
                        let fields = nalgebra::Vector2::new(product[(mode, column)], product[(mode + 1, column)]);
                        let fields =
                            mzi::compute_transfer_matrix(mzi::compute_phasor(phase), mzi::EVEN_SPLITS) * fields;
                        (product[(mode, column)], product[(mode + 1, column)]) = (fields.x, fields.y);
                    } else {
                        product[(mode, column)] *= mzi::compute_phasor(phase);
                    }
                }
            }
            assert!((product - unitary).norm_max() < 1e-13, "{kind} of {}", mesh.mode_count);
        }
    }

    #[test]
    fn random_unitaries_round_trip_at_every_size() {
        for size in (1..=34).chain([nulling::MAX_UNBATCHED_SIZE + 1, nulling::MAX_UNBATCHED_SIZE + 43]) {
            assert_round_trip(&generate_random_unitary(size, size as u64));
        }
    }

    #[test]
    fn degenerate_unitaries_round_trip() {
        let mut rng = fastrand::Rng::with_seed(3);
        for size in 1..20 {
            let mut order: Vec<usize> = (0..size).collect();
            let build_permutation = |order: &[usize]| Mat::from_fn(size, size, |i, j| f64::from(order[i] == j).into());
            assert_round_trip(&build_permutation(&order));
            order.reverse();
            assert_round_trip(&build_permutation(&order));
            rng.shuffle(&mut order);
            for perturbation in [0.0, 1e-9, 1e-17, 1e-160] {
                let near_identity = Mat::from_fn(size, size, |i, j| Complex64::new(f64::from(i == j), perturbation));
                assert_round_trip(&(build_permutation(&order) * near_identity));
            }
        }
    }

    #[test]
    fn non_unitary_matrices_are_rejected() {
        let get_error_message = |matrix: Mat<Complex64>| {
            decompose_unitary(matrix.as_ref(), MeshKind::Clements, f64::EPSILON).unwrap_err().to_string()
        };
        // The columns are unit vectors, so only the factorisation detects that two of them are parallel.
        let mut singular_matrix = generate_random_unitary(9, 1);
        (0..9).for_each(|row| singular_matrix[(row, 4)] = singular_matrix[(row, 2)]);
        assert!(get_error_message(singular_matrix).contains("not unitary"));
        assert!(
            get_error_message(generate_random_unitary(5, 2) * faer::Scale(Complex64::from(1.0 + 1e-8)))
                .contains("not unitary")
        );
        assert!(get_error_message(Mat::from_fn(3, 3, |_, _| f64::NAN.into())).contains("NaN"));
        assert!(get_error_message(Mat::identity(3, 4)).contains("square"));
    }
}
