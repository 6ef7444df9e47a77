//! Arranges a convolution's images in the order in which its schedule streams them, so that a patch is a fixed set of
//! offsets back in time.

use std::borrow::Cow;

use super::addresses::copy_in_two_moves;
use super::kernel::code_row_count;
use super::{BandColumns, InputConversion, TileBand, VectorAddresses};
use crate::ir::{Schedule, count_elements};

/// The memory layout of streamed images. Each channel of each sample has one track: zero padding that covers the
/// longest delay, followed by the channel's stream.
pub(crate) struct StreamLayout {
    /// The runs of pixels that are contiguous in both the track and the image, as (track offset, pixel index, length).
    runs: Vec<(usize, usize, usize)>,
    plane_size: usize,
    track_length: usize,
    padding_length: usize,
    delays: Vec<usize>,
    total_delay: usize,
}

impl StreamLayout {
    pub(crate) fn new(schedule: &Schedule) -> Self {
        let (times, total_delay) = (schedule.valid_times.iter(), schedule.total_delay());
        let padding_length = total_delay.saturating_sub(times.clone().copied().min().unwrap_or(0));
        let mut runs: Vec<(usize, usize, usize)> = Vec::new();
        for (track_offset, pixel_index) in (padding_length..)
            .zip(schedule.stream.iter_pixels())
            .filter_map(|(track_offset, pixel_index)| Some((track_offset, pixel_index?)))
        {
            match runs.last_mut() {
                Some((run_offset, first_pixel, run_length))
                    if (*run_offset + *run_length, *first_pixel + *run_length) == (track_offset, pixel_index) =>
                {
                    *run_length += 1
                }
                _ => runs.push((track_offset, pixel_index, 1)),
            }
        }
        let track_length = padding_length + times.map(|time| time + 1).fold(schedule.stream.symbol_count(), usize::max);
        let plane_size = count_elements(&schedule.stream.window.input);
        Self { runs, plane_size, track_length, padding_length, delays: schedule.delays.clone(), total_delay }
    }

    /// Returns the start addresses of the patches of `input_count` pixels that are sampled at `times`.
    pub(crate) fn compute_patch_addresses(
        &self,
        input_count: usize,
        feed: &InputConversion,
        times: impl Iterator<Item = usize>,
    ) -> VectorAddresses {
        let track_count = match feed {
            InputConversion::Pixel(sets) => sets.iter().map(|set| code_row_count(set.gains.len())).sum(),
            _ => input_count / self.delays.len(),
        };
        VectorAddresses::new(
            track_count * self.track_length,
            times.map(|time| self.padding_length + time - self.total_delay),
        )
    }

    /// If consecutive bands differ only in their tap, redirects their offsets to shared tracks of DAC codes, so that
    /// each pixel is converted once. Returns the resulting feed.
    pub(crate) fn share_dac_conversions(&self, bands: &mut [TileBand]) -> InputConversion {
        let to_image_columns = |TileBand { columns, .. }: &TileBand| BandColumns {
            offsets: columns.offsets.iter().map(|&offset| self.track_index(offset) * self.plane_size).collect(),
            gains: columns.gains.clone(),
        };
        let has_single_tap =
            |band: &TileBand| band.columns.offsets.is_sorted_by(|a, b| a % self.track_length == b % self.track_length);
        if !bands.iter().all(has_single_tap) || bands.is_sorted_by(|a, b| to_image_columns(a) != to_image_columns(b)) {
            return InputConversion::Vector;
        }
        let (mut channel_sets, mut track_range) = (Vec::new(), 0..0);
        for band_group in bands.chunk_by_mut(|a, b| to_image_columns(a) == to_image_columns(b)) {
            channel_sets.push(to_image_columns(&band_group[0]));
            track_range = track_range.end..track_range.end + code_row_count(band_group[0].mode_count);
            for TileBand { columns, .. } in band_group {
                let tap_offset = columns.offsets[0] % self.track_length;
                columns.offsets =
                    track_range.clone().map(|track_index| track_index * self.track_length + tap_offset).collect();
            }
        }
        InputConversion::Pixel(channel_sets)
    }

    /// Returns the offset of a patch's input from the patch's start address.
    pub(crate) fn compute_input_offset(&self, input_index: usize) -> usize {
        input_index / self.delays.len() * self.track_length + self.total_delay
            - self.delays[input_index % self.delays.len()]
    }

    /// Returns the index of the track that contains `offset`.
    pub(crate) fn track_index(&self, offset: usize) -> usize {
        offset / self.track_length
    }

    /// Returns the number of pixels in one channel of an image.
    pub(crate) fn plane_size(&self) -> usize {
        self.plane_size
    }

    /// Copies `images` onto tracks. Returns them unchanged if the two layouts are identical.
    pub(crate) fn arrange_images<'a>(&self, images: Cow<'a, [f32]>) -> Cow<'a, [f32]> {
        if self.track_length == self.plane_size && self.runs == [(0, 0, self.plane_size)] {
            return images;
        }
        let mut tracks = vec![0.0; images.len() / self.plane_size * self.track_length];
        for (track, plane) in tracks.chunks_exact_mut(self.track_length).zip(images.chunks_exact(self.plane_size)) {
            for &(track_offset, pixel_index, run_length) in &self.runs {
                let (source, destination) = (&plane[pixel_index..][..run_length], &mut track[track_offset..]);
                // Rows are often so short that the overhead of a `memcpy` call would dominate.
                match run_length {
                    16..=32 => copy_in_two_moves::<16>(source, destination),
                    8..16 => copy_in_two_moves::<8>(source, destination),
                    _ => destination[..run_length].copy_from_slice(source),
                }
            }
        }
        tracks.into()
    }
}
