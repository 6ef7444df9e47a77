//! Functions of one or two numbers. They use only IEEE 754 operations and `libm`, so every CPU gives the same bits.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use serde::{Deserialize, Serialize};

use super::array;

/// An elementwise function of one operand.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Unary {
    Relu,
    /// The bounds are finite, because JSON has no infinity.
    Clip {
        min: f32,
        max: f32,
    },
    Elu {
        alpha: f32,
    },
    Celu {
        alpha: f32,
    },
    HardSigmoid {
        alpha: f32,
        beta: f32,
    },
    HardSwish,
    Sigmoid,
    Tanh,
    Gelu,
    GeluTanh,
    Softplus,
    Softsign,
    Abs,
    Neg,
    Sign,
    Sqrt,
    Reciprocal,
    Exp,
    Log,
    Erf,
    Sin,
    Cos,
    Floor,
    Ceil,
    /// Ties go to the even neighbour.
    Round,
    /// Rounds to the nearest float16, with ties to even.
    RoundToFloat16,
    /// Rounds to the nearest bfloat16, with ties to even.
    RoundToBfloat16,
}

/// An elementwise function of two operands. A comparison gives 1 or 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    Max,
    Min,
    /// The left operand if it is non-negative, and otherwise the product of both.
    Prelu,
    Equal,
    Less,
    LessOrEqual,
}

/// A function that reduces an axis to one value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reduction {
    Sum,
    Mean,
    Product,
    Max,
    Min,
}

impl Unary {
    /// Returns the function's result for each of `values`.
    pub(crate) fn map_values(self, values: &[f32]) -> Vec<f32> {
        let mut values = values.to_vec();
        self.apply_in_place(&mut values);
        values
    }

    /// Replaces each of `values` with the function's result.
    pub(crate) fn apply_in_place(self, values: &mut [f32]) {
        // Generic, so that each arm gets a loop of its own to vectorise.
        fn map_in_place(values: &mut [f32], function: impl Fn(f32) -> f32) {
            values.iter_mut().for_each(|value| *value = function(*value));
        }
        let clip = |x: f32, lower_bound: f32, upper_bound: f32| min(max(x, lower_bound), upper_bound);
        match self {
            Self::Relu => map_in_place(values, |x| max(x, 0.0)),
            Self::Clip { min, max } => map_in_place(values, |x| clip(x, min, max)),
            Self::Elu { alpha } => map_in_place(values, |x| if x < 0.0 { alpha * libm::expm1f(x) } else { x }),
            Self::Celu { alpha } => map_in_place(values, |x| if x < 0.0 { alpha * libm::expm1f(x / alpha) } else { x }),
            Self::HardSigmoid { alpha, beta } => map_in_place(values, |x| clip(alpha * x + beta, 0.0, 1.0)),
            Self::HardSwish => map_in_place(values, |x| x * clip(x / 6.0 + 0.5, 0.0, 1.0)),
            Self::Sigmoid => map_in_place(values, |x| 1.0 / (1.0 + libm::expf(-x))),
            Self::Tanh => map_in_place(values, libm::tanhf),
            Self::Gelu => map_in_place(values, |x| 0.5 * x * (1.0 + libm::erff(x * FRAC_1_SQRT_2))),
            Self::GeluTanh => map_in_place(values, |x| {
                0.5 * x * (1.0 + libm::tanhf(FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044715 * x * x * x)))
            }),
            Self::Softplus => map_in_place(values, |x| max(x, 0.0) + libm::log1pf(libm::expf(-x.abs()))),
            Self::Softsign => map_in_place(values, |x| x / (1.0 + x.abs())),
            Self::Abs => map_in_place(values, f32::abs),
            Self::Neg => map_in_place(values, |x| -x),
            Self::Sign => map_in_place(values, |x| if x == 0.0 { 0.0 } else { x.signum() }),
            Self::Sqrt => map_in_place(values, f32::sqrt),
            Self::Reciprocal => map_in_place(values, |x| 1.0 / x),
            Self::Exp => map_in_place(values, libm::expf),
            Self::Log => map_in_place(values, libm::logf),
            Self::Erf => map_in_place(values, libm::erff),
            Self::Sin => map_in_place(values, libm::sinf),
            Self::Cos => map_in_place(values, libm::cosf),
            Self::Floor => map_in_place(values, f32::floor),
            Self::Ceil => map_in_place(values, f32::ceil),
            Self::Round => map_in_place(values, f32::round_ties_even),
            Self::RoundToFloat16 => map_in_place(values, |x| half::f16::from_f32(x).to_f32()),
            Self::RoundToBfloat16 => map_in_place(values, |x| half::bf16::from_f32(x).to_f32()),
        }
    }

    /// Returns the variant's numeric parameters, in declaration order.
    pub(super) fn parameters(self) -> Vec<f32> {
        match self {
            Self::Clip { min: first, max: second } | Self::HardSigmoid { alpha: first, beta: second } => {
                vec![first, second]
            }
            Self::Elu { alpha } | Self::Celu { alpha } => vec![alpha],
            _ => Vec::new(),
        }
    }
}

/// The floats that [`Binary`] works on: a design's `f32`, and the `f64` that also holds a model's integers.
pub(crate) trait Real: Copy + PartialOrd + Into<f64> + From<bool> {
    /// Rounds `value` to the nearest value of this type.
    fn from_f64_rounded(value: f64) -> Self;
}

impl Real for f32 {
    fn from_f64_rounded(value: f64) -> Self {
        value as f32
    }
}

impl Real for f64 {
    fn from_f64_rounded(value: f64) -> Self {
        value
    }
}

impl Binary {
    /// Applies the op elementwise to two arrays, each given as (values, shape), that broadcast to `shape`.
    pub(crate) fn apply_broadcast<T: Real>(
        self,
        left: (&[T], &[usize]),
        right: (&[T], &[usize]),
        shape: &[usize],
    ) -> Vec<T> {
        // Rounding the f64 sum, product or quotient of two f32 values equals the f32 operation, and compiles to it.
        fn compute_in_f64<T: Real>(function: impl Fn(f64, f64) -> f64) -> impl Fn(T, T) -> T {
            move |a, b| T::from_f64_rounded(function(a.into(), b.into()))
        }
        let multiply = compute_in_f64(|a, b| a * b);
        match self {
            Self::Add => array::zip_broadcast(left, right, shape, compute_in_f64(|a, b| a + b)),
            Self::Sub => array::zip_broadcast(left, right, shape, compute_in_f64(|a, b| a - b)),
            Self::Mul => array::zip_broadcast(left, right, shape, multiply),
            Self::Div => array::zip_broadcast(left, right, shape, compute_in_f64(|a, b| a / b)),
            Self::Pow => array::zip_broadcast(
                left,
                right,
                shape,
                compute_in_f64(|a, b| if b == 2.0 { a * a } else { libm::pow(a, b) }),
            ),
            Self::Max => array::zip_broadcast(left, right, shape, max),
            Self::Min => array::zip_broadcast(left, right, shape, min),
            Self::Prelu => {
                array::zip_broadcast(left, right, shape, |a, b| if a < T::from(false) { multiply(a, b) } else { a })
            }
            Self::Equal => array::zip_broadcast(left, right, shape, |a, b| T::from(a == b)),
            Self::Less => array::zip_broadcast(left, right, shape, |a, b| T::from(a < b)),
            Self::LessOrEqual => array::zip_broadcast(left, right, shape, |a, b| T::from(a <= b)),
        }
    }
}

impl Reduction {
    /// Reduces the middle axis of `values`, a three-axis array of shape `sizes`.
    pub(crate) fn reduce_middle_axis<T: Real>(self, values: &[T], sizes: [usize; 3]) -> Vec<T> {
        let totals = match self {
            Self::Sum | Self::Mean => array::reduce_along_axis(values, sizes, 0.0, |a, b| a + b),
            Self::Product => array::reduce_along_axis(values, sizes, 1.0, |a, b| a * b),
            Self::Max => array::reduce_along_axis(values, sizes, f64::NEG_INFINITY, max),
            Self::Min => array::reduce_along_axis(values, sizes, f64::INFINITY, min),
        };
        let divisor = if self == Self::Mean { sizes[1] as f64 } else { 1.0 };
        totals.into_iter().map(|total| T::from_f64_rounded(total / divisor)).collect()
    }
}

/// Returns the larger of `a` and `b`. Unlike the standard library's, it always returns `a` for two zeros or a NaN.
pub(crate) fn max<T: PartialOrd>(a: T, b: T) -> T {
    if a < b { b } else { a }
}

fn min<T: PartialOrd>(a: T, b: T) -> T {
    if b < a { b } else { a }
}
