//! The schedule that forms a convolution's patches: the image is streamed at one pixel per period past delay taps.

use std::collections::VecDeque;
use std::num::NonZeroUsize;

use serde::{Deserialize, Serialize};

use super::valid_times::ValidTimeFormula;
use super::value_type::{MAX_ELEMENTS, ValueType, count_elements};
use super::window::Window;
use crate::base::error::{Result, ensure};
use crate::base::keyword::keywords;
use crate::base::units::{Length, Loss, Time};
use crate::optics::Tap;

keywords! {
    /// The direction of the lines in which an image is streamed.
    pub(crate) enum Scan {
        Rows = "rows",
        Columns = "columns",
    }
}

/// The order in which each channel's padded image is sent. Padding is sent as zeros.
///
/// Dividing the image into strips shortens the lines, and therefore the delays. The strips are equally wide and
/// are sent in sequence. Each repeats the pixels that it shares with the previous strip.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PixelStream {
    pub(crate) window: Window,
    pub(crate) scan: Scan,
    pub(crate) strips: usize,
}

/// A stream with its tap delays and sampling times. A patch is ordered by channel, kernel row, then kernel column.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Schedule {
    /// The scheduler's explanation of why it chose this schedule.
    pub(crate) reason: String,
    pub(crate) stream: PixelStream,
    /// The optical delay line, or `None` if an electronic buffer implements the delays.
    pub(crate) line: Option<TappedDelayLine>,
    /// The delay of each kernel tap in periods, row-major.
    pub(crate) delays: Vec<usize>,
    /// The period in which each output is sampled, row-major.
    pub(crate) valid_times: Vec<usize>,
}

/// The tapped waveguide that delays one channel optically. Its lists are in the order of
/// [`PixelStream::sort_taps_by_delay`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TappedDelayLine {
    pub(crate) period: Time,
    /// The waveguide length from the first tap to each tap.
    pub(crate) lengths: Vec<Length>,
    /// The fraction of the line's power that each tap couples out.
    pub(crate) splits: Vec<f64>,
    /// Each tap's field amplitude relative to the strongest tap's. The weights compensate for it.
    pub(crate) fields: Vec<f64>,
    /// The loss at the strongest tap, including splitting, which the receivers' gain compensates.
    pub(crate) receiver_gain: Loss,
}

impl PixelStream {
    /// Returns the stream that sends the image row by row, as one strip.
    pub(crate) fn from_window(window: Window) -> Self {
        Self { window, scan: Scan::Rows, strips: 1 }
    }

    /// The maximum number of strips for which each has at least one output.
    pub(crate) fn max_strip_count(&self) -> usize {
        self.window.output_size()[self.line_axis()]
    }

    /// The number of symbols in one line of one strip.
    pub(crate) fn line_length(&self) -> usize {
        let (window, line_axis) = (&self.window, self.line_axis());
        match self.strips {
            1 => window.padded_size()[line_axis],
            _ => (self.outputs_per_line() - 1) * window.strides[line_axis] + window.span()[line_axis],
        }
    }

    /// The number of symbols, and therefore periods, in one image.
    pub(crate) fn symbol_count(&self) -> usize {
        count_elements(&[self.strips, self.line_count(), self.line_length()])
    }

    /// The longest delay in periods, which sets the waveguide length or memory size of one tapped line.
    pub(crate) fn total_delay(&self) -> usize {
        self.compute_period_offset(self.window.span().map(|span| span - 1))
    }

    /// Returns the delay of each kernel tap in periods, row-major.
    pub(crate) fn compute_delays(&self) -> Vec<usize> {
        let [row_dilation, column_dilation] = self.window.dilations;
        let taps = iter_grid(self.window.kernel);
        taps.map(|[row, column]| {
            self.total_delay() - self.compute_period_offset([row * row_dilation, column * column_dilation])
        })
        .collect()
    }

    /// Returns the period in which each output is sampled, row-major.
    pub(crate) fn compute_valid_times(&self) -> Vec<usize> {
        self.valid_time_formula().compute_times(self.window.output_size())
    }

    /// Returns the valid times in closed form. An output is sampled when the last pixel of its patch is sent.
    pub(crate) fn valid_time_formula(&self) -> ValidTimeFormula {
        let ([row_stride, column_stride], mut strip_outputs) = (self.window.strides, self.window.output_size());
        strip_outputs[self.line_axis()] = self.outputs_per_line();
        ValidTimeFormula {
            first: self.total_delay(),
            steps: [self.compute_period_offset([row_stride, 0]), self.compute_period_offset([0, column_stride])],
            strip_outputs: strip_outputs.map(|count| NonZeroUsize::new(count).unwrap_or(NonZeroUsize::MIN)),
            strip_step: self.line_count() * self.line_length(),
        }
    }

    /// Returns the indices of the kernel's taps in order of increasing delay, the order in which light reaches them.
    pub(crate) fn sort_taps_by_delay(&self) -> Vec<usize> {
        let (delays, mut taps) = (self.compute_delays(), Vec::from_iter(0..self.window.tap_count()));
        taps.sort_by_key(|&tap| delays[tap]);
        taps
    }

    /// Iterates over the row-major index of the pixel that each period carries. `None` is a padding zero.
    pub(crate) fn iter_pixels(&self) -> impl Iterator<Item = Option<usize>> + use<> {
        let (window, line_axis, line_length) = (self.window, self.line_axis(), self.line_length());
        let strip_stride = self.outputs_per_line() * window.strides[line_axis];
        iter_grid([self.strips, self.line_count()]).flat_map(move |[strip, line]| {
            (strip * strip_stride..strip * strip_stride + line_length).map(move |line_position| {
                let padded_position = if line_axis == 1 { [line, line_position] } else { [line_position, line] };
                let to_image_index = |axis: usize| {
                    padded_position[axis]
                        .checked_sub(window.pads_before[axis])
                        .filter(|&index| index < window.input[axis])
                };
                Some(to_image_index(0)? * window.input[1] + to_image_index(1)?)
            })
        })
    }

    /// Checks the window, and that the strip count is from 1 to [`PixelStream::max_strip_count`].
    pub(crate) fn verify(&self) -> Result<()> {
        self.window.verify()?;
        let max_strip_count = self.max_strip_count();
        ensure!(
            (1..=max_strip_count).contains(&self.strips),
            "the image makes 1 to {max_strip_count} strips, not {}",
            self.strips
        );
        Ok(())
    }

    /// The axis that a line runs along.
    fn line_axis(&self) -> usize {
        usize::from(self.scan == Scan::Rows)
    }

    fn line_count(&self) -> usize {
        self.window.padded_size()[1 - self.line_axis()]
    }

    fn outputs_per_line(&self) -> usize {
        self.max_strip_count().div_ceil(self.strips)
    }

    /// Returns the number of periods between two pixels of a strip that are `displacement` = [rows, columns] apart.
    fn compute_period_offset(&self, displacement: [usize; 2]) -> usize {
        displacement[1 - self.line_axis()] * self.line_length() + displacement[self.line_axis()]
    }
}

impl Schedule {
    /// Creates the schedule with the delays and valid times that `stream` implies.
    pub(crate) fn new(stream: PixelStream, line: Option<TappedDelayLine>, reason: String) -> Self {
        Self { reason, stream, line, delays: stream.compute_delays(), valid_times: stream.compute_valid_times() }
    }

    /// The longest tap delay, in periods.
    pub(crate) fn total_delay(&self) -> usize {
        self.delays.iter().copied().max().unwrap_or(0)
    }

    /// Returns the taps of the optical line in order of increasing delay, or none for an electronic buffer.
    pub(crate) fn list_taps(&self) -> Vec<Tap> {
        self.line.as_ref().map(|line| line.list_taps(&self.stream, &self.delays)).unwrap_or_default()
    }

    /// Returns the patches of `image` in output order, by shifting each channel through its delays period by period.
    /// This defines the semantics of a schedule; the simulator's fast path must gather the same values.
    pub(crate) fn extract_patches(&self, image: &[f32]) -> Vec<f32> {
        let (plane_size, tap_count) = (count_elements(&self.stream.window.input), self.delays.len());
        let patch_size = image.len() / plane_size * tap_count;
        let mut patches = vec![0.0; self.valid_times.len() * patch_size];
        let output_indices = self.sort_outputs_by_time();
        for (channel, values) in image.chunks(plane_size).enumerate() {
            let (mut shift_register, mut pixels) =
                (VecDeque::from(vec![0.0; self.total_delay() + 1]), self.stream.iter_pixels());
            let mut sent_count = 0;
            for &output_index in &output_indices {
                while sent_count <= self.valid_times[output_index] {
                    shift_register.pop_back();
                    shift_register.push_front(pixels.next().flatten().map_or(0.0, |pixel| values[pixel]));
                    sent_count += 1;
                }
                let patch = &mut patches[output_index * patch_size + channel * tap_count..];
                patch.iter_mut().zip(&self.delays).for_each(|(value, &delay)| *value = shift_register[delay]);
            }
        }
        patches
    }

    /// Returns the output indices in the order in which they are sampled.
    pub(crate) fn sort_outputs_by_time(&self) -> Vec<usize> {
        let mut outputs = Vec::from_iter(0..self.valid_times.len());
        outputs.sort_by_key(|&output| self.valid_times[output]);
        outputs
    }

    /// Validates the schedule for `image_shape`, and returns the type of its patches.
    /// An incorrect delay or valid time is still well formed: it gathers other pixels, or zeros outside the stream.
    pub(super) fn infer_type(&self, image_shape: &[usize]) -> Result<ValueType> {
        let Self { stream, delays, valid_times, .. } = self;
        let channel_count = stream.window.verify_and_count_channels(image_shape)?;
        stream.verify()?;
        let (symbol_count, tap_count, output_shape) =
            (stream.symbol_count(), stream.window.tap_count(), stream.window.output_size());
        ensure!(
            count_elements(&[channel_count, symbol_count]) <= MAX_ELEMENTS,
            "the stream is past the limit of {MAX_ELEMENTS} symbols"
        );
        ensure!(delays.len() == tap_count, "the schedule has {} delays for {tap_count} kernel taps", delays.len());
        let output_count = count_elements(&output_shape);
        ensure!(
            valid_times.len() == output_count,
            "the schedule has {} valid times for {output_count} outputs",
            valid_times.len()
        );
        let out_of_range_time = delays.iter().chain(valid_times).find(|&&periods| periods > 2 * symbol_count);
        ensure!(
            out_of_range_time.is_none(),
            "{} periods is far past the stream of {symbol_count}",
            out_of_range_time.unwrap_or(&0)
        );
        if let Some(TappedDelayLine { period, lengths, splits, fields, .. }) = &self.line {
            let are_valid_fractions = |fractions: &[f64]| {
                fractions.len() == tap_count && fractions.iter().all(|&fraction| fraction > 0.0 && fraction <= 1.0)
            };
            ensure!(
                are_valid_fractions(splits) && are_valid_fractions(fields),
                "the delay line needs {tap_count} splits and fields, above 0 and up to 1"
            );
            ensure!(
                lengths.len() == tap_count && lengths.is_sorted(),
                "the delay line needs {tap_count} rising lengths"
            );
            ensure!(period.si() > 0.0, "the delay line's period must be above zero");
        }
        Ok(ValueType::Patches { vectors: output_shape.to_vec(), size: channel_count * tap_count })
    }
}

impl TappedDelayLine {
    /// Returns the taps in order of increasing delay. `delays` has the delay of each kernel tap in periods.
    pub(crate) fn list_taps(&self, stream: &PixelStream, delays: &[usize]) -> Vec<Tap> {
        let build_tap = |(tap_index, (&length, &split)): (usize, _)| Tap {
            length,
            delay: self.period * delays[tap_index] as f64,
            split,
        };
        stream.sort_taps_by_delay().into_iter().zip(self.lengths.iter().zip(&self.splits)).map(build_tap).collect()
    }

    /// The waveguide length from the first tap to the last.
    pub(crate) fn length(&self) -> Length {
        self.lengths.last().copied().unwrap_or_default()
    }

    /// The loss at the weakest tap in excess of an even split of the power between all taps.
    pub(crate) fn excess_loss(&self) -> Loss {
        let min_field = self.fields.iter().copied().fold(1.0, f64::min);
        self.receiver_gain - Loss::from_si(10.0 * libm::log10(min_field * min_field * self.fields.len() as f64))
    }
}

/// Iterates over every [row, column] of a grid, row-major.
fn iter_grid([row_count, column_count]: [usize; 2]) -> impl Iterator<Item = [usize; 2]> {
    (0..row_count).flat_map(move |row| (0..column_count).map(move |column| [row, column]))
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) fn generate_random_stream(rng: &mut fastrand::Rng) -> PixelStream {
        loop {
            let mut draw_pair = |range: std::ops::Range<usize>| [(); 2].map(|()| rng.usize(range.clone()));
            let window = Window {
                input: draw_pair(1..20),
                kernel: draw_pair(1..4),
                strides: draw_pair(1..4),
                dilations: draw_pair(1..3),
                pads_before: draw_pair(0..3),
                pads_after: draw_pair(0..3),
            };
            let stream = PixelStream { window, scan: Scan::ALL[rng.usize(..2)], strips: rng.usize(1..5) };
            if stream.verify().is_ok() {
                return stream;
            }
        }
    }

    #[test]
    fn delays_and_valid_times_match_for_2x2_kernel_on_3x3_image() {
        let stream = PixelStream::from_window(Window::new([3, 3], [2, 2]));
        assert_eq!((stream.compute_delays(), stream.compute_valid_times()), (vec![4, 3, 1, 0], vec![4, 5, 7, 8]));
    }

    #[test]
    fn every_scan_and_strip_delivers_every_patch() {
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..500 {
            let stream = generate_random_stream(&mut rng);
            let (window, plane_size) = (stream.window, count_elements(&stream.window.input));
            let image: Vec<f32> = (1..=2 * plane_size).map(|pixel| pixel as f32).collect();
            let mut expected = Vec::new();
            for ([row, column], channel) in
                iter_grid(window.output_size()).flat_map(|output| [(output, 0), (output, 1)])
            {
                expected.extend(iter_grid(window.kernel).map(|[kernel_row, kernel_column]| {
                    let pixel = window.find_source_index(0, row, kernel_row).zip(window.find_source_index(
                        1,
                        column,
                        kernel_column,
                    ));
                    pixel.map_or(0.0, |(row, column)| image[channel * plane_size + row * window.input[1] + column])
                }));
            }
            let schedule = Schedule::new(stream, None, String::new());
            assert_eq!(schedule.extract_patches(&image), expected, "{stream:?}");
            assert_eq!(
                (stream.iter_pixels().count(), stream.total_delay()),
                (stream.symbol_count(), schedule.total_delay())
            );
            assert!(schedule.valid_times.iter().all(|&time| time < stream.symbol_count()));
        }
    }
}
