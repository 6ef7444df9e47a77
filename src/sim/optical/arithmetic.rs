//! The scalar reference arithmetic of one tile. The SIMD kernel must match it bit for bit.

use crate::optics::MeshKind;
use crate::spec::design::Converters;

/// The lower bound of a vector's scale, which prevents division by zero for a zero vector.
pub(crate) const MIN_SCALE: f32 = 1e-30;

/// The fixed-point formats of a tile's input codes, weights and ADC codes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct TileArithmetic {
    /// Input codes range from `-input_max` to `input_max`.
    pub(crate) input_max: i32,
    /// ADC codes range from `-adc_max` to `adc_max`.
    pub(crate) adc_max: i32,
    /// The number of fractional bits of a weight.
    pub(crate) fraction_bits: u32,
    /// The field amplitude of one ADC step, relative to a full-scale input.
    adc_step: f64,
}

impl TileArithmetic {
    /// Returns the arithmetic of a coherent core with `mode_count` modes.
    pub(crate) fn new(mode_count: usize, converters: &Converters) -> Self {
        let (input_max, adc_max) = ((1 << (converters.input_bits - 1)) - 1, (1 << (converters.adc_bits - 1)) - 1);
        // With this many fractional bits, rounding all weights changes a sum by at most a quarter of an ADC step.
        let fraction_bits = (2 * mode_count as u32 * input_max as u32).next_power_of_two().ilog2();
        Self { input_max, adc_max, fraction_bits, adc_step: (mode_count as f64).sqrt() / f64::from(adc_max) }
    }

    /// Returns the arithmetic of a core of `kind`. An attenuator core sums powers and does not preserve a vector's
    /// norm, so with K modes its ADCs span ±K instead of ±√K.
    pub(crate) fn for_core(kind: MeshKind, mode_count: usize, converters: &Converters) -> Self {
        let coherent = Self::new(mode_count, converters);
        if kind.is_coherent() {
            coherent
        } else {
            Self { adc_step: mode_count as f64 / f64::from(coherent.adc_max), ..coherent }
        }
    }

    /// Converts an entry of Re(M) to fixed-point ADC steps per input step. The clamp keeps every sum exact in an f64.
    pub(crate) fn quantize_weight(&self, real_part: f64) -> i32 {
        let steps = real_part / self.adc_step / f64::from(self.input_max) * f64::from(1 << self.fraction_bits);
        steps.round_ties_even().clamp(-f64::from(1 << 30), f64::from(1 << 30)) as i32
    }

    /// Returns the factor that, with the vector's scale, converts an ADC code to the layer's output units.
    pub(crate) fn compute_output_gain(&self, row_gain: f64) -> f32 {
        (row_gain * self.adc_step) as f32
    }

    /// Returns the DAC codes and the scale of `values`, which already include the column gains.
    /// With optical delay lines, `min_scale` is the largest magnitude in the whole stream. Otherwise it is 0.
    pub(crate) fn compute_dac_codes(&self, values: &[f32], min_scale: f32) -> (Vec<i32>, f32) {
        let scale = values.iter().fold(MIN_SCALE.max(min_scale), |scale, value| scale.max(value.abs()));
        let factor = self.input_max as f32 / scale;
        (values.iter().map(|value| (value * factor).round_ties_even() as i32).collect(), scale)
    }

    /// Returns the ADC code for one row of `weights` and the input `codes`. Ties round upward.
    pub(crate) fn compute_adc_code(&self, weights: &[i32], codes: &[i32]) -> i32 {
        let sum: i64 = weights.iter().zip(codes).map(|(&weight, &code)| i64::from(weight) * i64::from(code)).sum();
        ((sum + (1 << (self.fraction_bits - 1))) >> self.fraction_bits)
            .clamp((-self.adc_max).into(), self.adc_max.into()) as i32
    }

    /// Returns the value that an ADC `code` adds to its output.
    #[cfg(test)]
    pub(crate) fn dequantize_code(code: i32, scale: f32, output_gain: f32) -> f32 {
        code as f32 * scale * output_gain
    }
}
