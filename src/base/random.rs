//! Random numbers that depend only on a seed and a list of indices, and are identical on every CPU.

use std::f64::consts::TAU;

/// The state increment of SplitMix64.
pub(crate) const SPLITMIX_INCREMENT: u64 = 0x9e37_79b9_7f4a_7c15;

/// The output function of SplitMix64.
#[inline(always)]
pub(crate) fn mix_bits(key: u64) -> u64 {
    let key = key.wrapping_add(SPLITMIX_INCREMENT);
    let key = (key ^ key >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let key = (key ^ key >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    key ^ key >> 31
}

/// Derives an independent seed from `seed` for each distinct list of `indices`.
#[inline(always)]
pub(crate) fn derive_seed<const N: usize>(seed: u64, indices: [usize; N]) -> u64 {
    indices.into_iter().fold(mix_bits(seed), |key, index| mix_bits(key ^ index as u64))
}

/// Draws a standard normal number by the Box–Muller transform.
pub(crate) fn sample_normal(rng: &mut fastrand::Rng) -> f64 {
    (-2.0 * libm::log(1.0 - rng.f64())).sqrt() * libm::cos(TAU * rng.f64())
}

/// Returns number `index` of an approximately standard normal stream: the sum of eight random bytes, centred and scaled
/// to a variance of 1. Its magnitude is at most 4.9.
#[inline(always)]
pub(crate) fn sample_approximate_normal(stream_seed: u64, index: usize) -> f32 {
    const EVEN_BYTE_MASK: u64 = 0x00ff_00ff_00ff_00ff;
    let bits = mix_bits(stream_seed.wrapping_add((index as u64).wrapping_mul(SPLITMIX_INCREMENT)));
    let sum = ((bits & EVEN_BYTE_MASK) + (bits >> 8 & EVEN_BYTE_MASK)).wrapping_mul(0x0001_0001_0001_0001) >> 48;
    (sum as i32 - 1020) as f32 / 209.021_53
}
