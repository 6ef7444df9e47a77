//! Labelled samples, held in memory.

use fastrand::Rng;

use super::plan::Volume;
use crate::spec::train::TrainSpec;
use crate::train::augment;

pub(crate) struct Samples {
    /// In NCHW order.
    pub(crate) values: Vec<f32>,
    pub(crate) labels: Vec<u32>,
}

impl Samples {
    /// Returns the samples at `indices` in the layout of `volume`, augmented if `augmentation` is given.
    pub(super) fn gather_images(
        &self,
        indices: &[usize],
        volume: Volume,
        mut augmentation: Option<(&TrainSpec, &mut Rng)>,
    ) -> Vec<f32> {
        let size = volume.pixel_count() * volume.channels;
        let mut images = vec![0.0; indices.len() * volume.element_count()];
        let mut planes = vec![0.0; size];
        for (&sample, image) in indices.iter().zip(images.chunks_mut(volume.element_count())) {
            planes.copy_from_slice(&self.values[sample * size..][..size]);
            if let Some((settings, rng)) = &mut augmentation {
                augment::augment_image(&mut planes, volume.size, settings, rng);
            }
            if volume.pitch == 1 || volume.pixel_count() == 1 {
                image[..size].copy_from_slice(&planes);
                continue;
            }
            for (channel, plane) in planes.chunks(volume.pixel_count()).enumerate() {
                image.chunks_mut(volume.pitch).zip(plane).for_each(|(pixel, &value)| pixel[channel] = value);
            }
        }
        images
    }
}
