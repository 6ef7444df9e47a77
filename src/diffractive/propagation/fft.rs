//! Sixteen simultaneous Fourier transforms, one in each SIMD lane.
//!
//! A convolution does not depend on the order of the frequencies. The forward transform therefore decimates in
//! frequency and outputs digit-reversed order, its transpose takes that order, and no reordering pass is needed.

use std::f64::consts::TAU;
use std::ops::{Add, Mul, Sub};

use fearless_simd::{f32x16, prelude::*};
use num_complex::{Complex32, Complex64};

use super::field::{ComplexLanes, LANE_COUNT};

const RADICES: [usize; 6] = [8, 7, 5, 4, 3, 2];

/// A mixed-radix FFT plan for one length.
#[derive(Debug)]
pub(crate) struct Fft {
    passes: Vec<FftPass>,
}

/// One stage of butterflies with the same radix.
#[derive(Debug)]
struct FftPass {
    radix: usize,
    /// The distance between one butterfly's inputs.
    stride: usize,
    /// The twiddle factors: `radix` values for each butterfly of a block.
    twiddles: Vec<Complex32>,
}

/// Sixteen complex numbers in registers.
#[derive(Clone, Copy)]
pub(crate) struct ComplexVector<S: Simd> {
    re: f32x16<S>,
    im: f32x16<S>,
}

/// Returns the smallest length of at least `min_length` that [`Fft`] supports: one with no prime factor above 7.
pub(crate) fn find_supported_length(min_length: usize) -> usize {
    let divide_out_radices = |length: usize| {
        RADICES.iter().fold(length, |mut cofactor, radix| {
            while cofactor.is_multiple_of(*radix) {
                cofactor /= radix;
            }
            cofactor
        })
    };
    (min_length.max(1)..).find(|&length| divide_out_radices(length) == 1).unwrap_or(min_length)
}

/// Returns e^(−2πi · exponent / length).
pub(crate) fn compute_root_of_unity(exponent: usize, length: usize) -> Complex32 {
    let root = Complex64::cis(-TAU * exponent as f64 / length as f64);
    Complex32::new(root.re as f32, root.im as f32)
}

impl Fft {
    /// Plans a transform of `length`. Panics if `length` has a prime factor above 7.
    pub(crate) fn new(length: usize) -> Self {
        let (mut passes, mut block_length) = (Vec::new(), length);
        while let Some(&radix) = RADICES.iter().find(|&&radix| block_length.is_multiple_of(radix)) {
            let stride = block_length / radix;
            let twiddles = (0..block_length)
                .map(|index| compute_root_of_unity(index / radix * (index % radix), block_length))
                .collect();
            passes.push(FftPass { radix, stride, twiddles });
            block_length = stride;
        }
        assert_eq!(block_length, 1, "{length} has a prime factor above 7");
        Self { passes }
    }

    /// Transforms `line` in place, from natural order to digit-reversed order.
    #[inline(always)]
    pub(crate) fn transform_forward<S: Simd>(&self, simd: S, line: &mut [ComplexLanes]) {
        for pass in &self.passes {
            pass.run::<S, false>(simd, line);
        }
    }

    /// Applies the same transform from digit-reversed order to natural order. With [`ComplexVector::swapped`] before
    /// and after, it is the unnormalised inverse.
    #[inline(always)]
    pub(crate) fn transform_transposed<S: Simd>(&self, simd: S, line: &mut [ComplexLanes]) {
        for pass in self.passes.iter().rev() {
            pass.run::<S, true>(simd, line);
        }
    }
}

impl FftPass {
    #[inline(always)]
    fn run<S: Simd, const TRANSPOSED: bool>(&self, simd: S, line: &mut [ComplexLanes]) {
        simd.vectorize(
            #[inline(always)]
            || match self.radix {
                8 => self.apply_butterflies::<S, 8, TRANSPOSED>(simd, line),
                7 => self.apply_butterflies::<S, 7, TRANSPOSED>(simd, line),
                5 => self.apply_butterflies::<S, 5, TRANSPOSED>(simd, line),
                4 => self.apply_butterflies::<S, 4, TRANSPOSED>(simd, line),
                3 => self.apply_butterflies::<S, 3, TRANSPOSED>(simd, line),
                _ => self.apply_butterflies::<S, 2, TRANSPOSED>(simd, line),
            },
        );
    }

    /// Applies every radix-`R` butterfly. The twiddle factors follow the DFT, or precede it if `TRANSPOSED`.
    #[inline(always)]
    fn apply_butterflies<S: Simd, const R: usize, const TRANSPOSED: bool>(&self, simd: S, line: &mut [ComplexLanes]) {
        let stride = self.stride;
        for block in line.chunks_exact_mut(R * stride) {
            for (first_index, twiddles) in self.twiddles.as_chunks::<R>().0.iter().enumerate() {
                let mut x = [ComplexVector::load(simd, &block[first_index]); R];
                for k in 1..R {
                    x[k] = ComplexVector::load(simd, &block[first_index + k * stride]);
                }
                if !TRANSPOSED {
                    compute_small_dft(&mut x);
                }
                if first_index > 0 {
                    for k in 1..R {
                        x[k] = x[k] * twiddles[k];
                    }
                }
                if TRANSPOSED {
                    compute_small_dft(&mut x);
                }
                for k in 0..R {
                    block[first_index + k * stride] = x[k].store();
                }
            }
        }
    }
}

/// Computes the DFT of 2, 3, 4, 5, 7 or 8 points in place.
#[inline(always)]
fn compute_small_dft<S: Simd>(x: &mut [ComplexVector<S>]) {
    match x {
        [a, b] => (*a, *b) = (*a + *b, *a - *b),
        [a, b, c] => {
            let (sum, odd) = (*b + *c, (*b - *c).scaled(0.866_025_4));
            let even = sum.mul_add(-0.5, *a);
            (*a, (*b, *c)) = (*a + sum, even.sub_and_add_imaginary(odd));
        }
        [a, b, c, d] => [*a, *b, *c, *d] = compute_dft4([*a, *b, *c, *d]),
        [a, b, c, d, e] => {
            let (cos, sin) = ([0.309_017, -0.809_017], [0.951_056_54, 0.587_785_24]);
            let (outer, inner, outer_odd, inner_odd) = (*b + *e, *c + *d, *b - *e, *c - *d);
            let first = inner.mul_add(cos[1], outer.mul_add(cos[0], *a));
            let second = inner.mul_add(cos[0], outer.mul_add(cos[1], *a));
            *a = *a + outer + inner;
            (*b, *e) = first.sub_and_add_imaginary(inner_odd.mul_add(sin[1], outer_odd.scaled(sin[0])));
            (*c, *d) = second.sub_and_add_imaginary(inner_odd.mul_add(-sin[0], outer_odd.scaled(sin[1])));
        }
        [a, b, c, d, e, f, g] => {
            let ([c1, c2, c3], [s1, s2, s3]) =
                ([0.623_489_8, -0.222_520_93, -0.900_968_85], [0.781_831_5, 0.974_927_9, 0.433_883_73]);
            let (first, even, odd) = (*a, [*b + *g, *c + *f, *d + *e], [*b - *g, *c - *f, *d - *e]);
            *a = first + even[0] + even[1] + even[2];
            (*b, *g) = compute_dft7_pair(first, even, [c1, c2, c3], odd, [s1, s2, s3]);
            (*c, *f) = compute_dft7_pair(first, even, [c2, c3, c1], odd, [s2, -s3, -s1]);
            (*d, *e) = compute_dft7_pair(first, even, [c3, c1, c2], odd, [s3, -s1, s2]);
        }
        _ => {
            let (even, odd) = (compute_dft4([x[0], x[2], x[4], x[6]]), compute_dft4([x[1], x[3], x[5], x[7]]));
            let inverse_sqrt_2 = std::f32::consts::FRAC_1_SQRT_2;
            let (first, third) = (odd[1].sub_and_add_imaginary(odd[1]).0, odd[3].sub_and_add_imaginary(odd[3]).1);
            (x[0], x[4]) = (even[0] + odd[0], even[0] - odd[0]);
            (x[1], x[5]) = (first.mul_add(inverse_sqrt_2, even[1]), first.mul_add(-inverse_sqrt_2, even[1]));
            (x[2], x[6]) = even[2].sub_and_add_imaginary(odd[2]);
            (x[3], x[7]) = (third.mul_add(-inverse_sqrt_2, even[3]), third.mul_add(inverse_sqrt_2, even[3]));
        }
    }
}

/// Returns the outputs k and 7 − k of a seven-point DFT, from its first input and the sums (`even`) and differences
/// (`odd`) of its mirrored inputs.
#[inline(always)]
fn compute_dft7_pair<S: Simd>(
    first: ComplexVector<S>,
    even: [ComplexVector<S>; 3],
    cos: [f32; 3],
    odd: [ComplexVector<S>; 3],
    sin: [f32; 3],
) -> (ComplexVector<S>, ComplexVector<S>) {
    let even = even[2].mul_add(cos[2], even[1].mul_add(cos[1], even[0].mul_add(cos[0], first)));
    even.sub_and_add_imaginary(odd[2].mul_add(sin[2], odd[1].mul_add(sin[1], odd[0].scaled(sin[0]))))
}

#[inline(always)]
fn compute_dft4<S: Simd>([a, b, c, d]: [ComplexVector<S>; 4]) -> [ComplexVector<S>; 4] {
    let (first, third) = (a - c).sub_and_add_imaginary(b - d);
    [(a + c) + (b + d), first, (a + c) - (b + d), third]
}

/// Transposes the 16 × 16 block `source` into `destination`, exchanging rows and lanes.
#[inline(always)]
pub(crate) fn transpose_block<S: Simd>(
    simd: S,
    source: &[ComplexLanes; LANE_COUNT],
    destination: &mut [ComplexLanes; LANE_COUNT],
) {
    macro_rules! transpose_part {
        ($part:ident) => {
            let mut rows = [f32x16::splat(simd, 0.0); LANE_COUNT];
            for k in 0..LANE_COUNT {
                rows[k] = f32x16::load_array_ref(simd, &source[k].$part);
            }
            rows = interleave_rows(interleave_rows(interleave_rows(interleave_rows(rows))));
            for k in 0..LANE_COUNT {
                rows[k].store_array(&mut destination[k].$part);
            }
        };
    }
    transpose_part!(re);
    transpose_part!(im);
}

/// Interleaves each row of the first half with the matching row of the second half. Four rounds transpose the block.
#[inline(always)]
fn interleave_rows<S: Simd>(rows: [f32x16<S>; LANE_COUNT]) -> [f32x16<S>; LANE_COUNT] {
    let mut interleaved_rows = rows;
    for k in 0..LANE_COUNT / 2 {
        (interleaved_rows[2 * k], interleaved_rows[2 * k + 1]) = rows[k].interleave(rows[k + LANE_COUNT / 2]);
    }
    interleaved_rows
}

impl<S: Simd> ComplexVector<S> {
    #[inline(always)]
    pub(crate) fn load(simd: S, lanes: &ComplexLanes) -> Self {
        Self { re: f32x16::load_array_ref(simd, &lanes.re), im: f32x16::load_array_ref(simd, &lanes.im) }
    }

    #[inline(always)]
    pub(crate) fn store(self) -> ComplexLanes {
        ComplexLanes { re: self.re.to_array(), im: self.im.to_array() }
    }

    /// Returns the vector with its real and imaginary parts exchanged.
    #[inline(always)]
    pub(crate) fn swapped(self) -> Self {
        Self { re: self.im, im: self.re }
    }

    #[inline(always)]
    fn scaled(self, factor: f32) -> Self {
        Self { re: self.re * factor, im: self.im * factor }
    }

    /// Returns self · factor + other.
    #[inline(always)]
    fn mul_add(self, factor: f32, other: Self) -> Self {
        Self { re: self.re.mul_add(factor, other.re), im: self.im.mul_add(factor, other.im) }
    }

    /// Returns self − i·other and self + i·other.
    #[inline(always)]
    fn sub_and_add_imaginary(self, other: Self) -> (Self, Self) {
        (
            Self { re: self.re + other.im, im: self.im - other.re },
            Self { re: self.re - other.im, im: self.im + other.re },
        )
    }
}

impl<S: Simd> Add for ComplexVector<S> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self { re: self.re + other.re, im: self.im + other.im }
    }
}

impl<S: Simd> Sub for ComplexVector<S> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self { re: self.re - other.re, im: self.im - other.im }
    }
}

impl<S: Simd> Mul for ComplexVector<S> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self { re: self.re.mul_sub(other.re, self.im * other.im), im: self.re.mul_add(other.im, self.im * other.re) }
    }
}

impl<S: Simd> Mul<Complex32> for ComplexVector<S> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, factor: Complex32) -> Self {
        let simd = self.re.token();
        self * Self { re: f32x16::splat(simd, factor.re), im: f32x16::splat(simd, factor.im) }
    }
}
