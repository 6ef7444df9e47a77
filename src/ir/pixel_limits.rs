//! Limits on image sizes. The schedule, the timeline and the simulator each hold a few words for every pixel,
//! and a model of a few bytes can declare any pixel count.

use crate::base::error::{Error, Result};
use crate::ir::{Graph, Op, Window};

/// The maximum pixel count of one convolution's padded input.
const MAX_IMAGE_PIXELS: usize = 1 << 24;
/// The maximum total pixel count of all convolutions' padded inputs.
const MAX_STREAMED_PIXELS: usize = 1 << 26;
/// The maximum total pixel count of all images that follow a convolution. The timeline holds a time for each pixel.
const MAX_TIMED_PIXELS: usize = 1 << 27;

/// Counts the pixels that a design's convolutions stream. Channels do not count.
#[derive(Debug, Default)]
pub(crate) struct PixelBudget {
    streamed_count: usize,
}

impl PixelBudget {
    /// Adds the padded input of a verified `window`. Returns an error if a pixel limit is exceeded.
    pub(crate) fn add_convolution(&mut self, window: &Window) -> Result<()> {
        let [height, width] = window.padded_size();
        check_limit(height * width, MAX_IMAGE_PIXELS, &format!("the padded input of {height}×{width} has"))?;
        self.streamed_count += height * width;
        check_limit(self.streamed_count, MAX_STREAMED_PIXELS, "the inputs of the convolutions up to this one have")
    }
}

/// Returns an error that names the first node of `graph` at which a pixel limit is exceeded.
pub(crate) fn check_pixel_counts(graph: &Graph) -> Result<()> {
    let (mut budget, mut timed_count) = (PixelBudget::default(), 0);
    for node_id in graph.topological_order() {
        let locate_error = |error: Error| error.at(format!("node `{}`", graph[node_id].name.escape_debug()));
        if let Op::Conv(conv) = &graph[node_id].op {
            budget.add_convolution(&conv.window).map_err(locate_error)?;
        }
        if let (&[_, height, width], 1..) = (graph[node_id].value_type.shape(), budget.streamed_count) {
            timed_count += height * width;
            check_limit(timed_count, MAX_TIMED_PIXELS, "the images up to this one have").map_err(locate_error)?;
        }
    }
    Ok(())
}

/// Returns an error that starts with `subject` if `pixel_count` exceeds `limit`.
fn check_limit(pixel_count: usize, limit: usize, subject: &str) -> Result<()> {
    if pixel_count <= limit {
        return Ok(());
    }
    let error = Error::new(format!("{subject} {pixel_count} pixels, past the limit of {limit}"));
    Err(error.hint("export the model for a smaller image, and run it on crops"))
}
