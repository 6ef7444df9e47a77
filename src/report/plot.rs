//! A scatter plot's coordinates, in a picture of 360 × 240.

/// The coordinates of the plot area's left and right edges, and of its bottom and top edges.
const PLOT_AREA: [[f64; 2]; 2] = [[66.0, 330.0], [208.0, 14.0]];
/// The minimum distance between ticks on the x and the y axis. Ticks lie at the markers' values.
const MIN_TICK_SPACING: [f64; 2] = [52.0, 20.0];
/// An axis whose values span more than this ratio is logarithmic.
const LOG_SCALE_RATIO: f64 = 12.0;

/// A scatter plot in picture coordinates.
pub(crate) struct ScatterPlot {
    pub(crate) caption: String,
    /// The coordinate and label of each tick, for the x axis and then the y axis.
    pub(crate) ticks: [Vec<(f64, String)>; 2],
    pub(crate) markers: Vec<PlotMarker>,
}

/// A point's position, whether it passes, whether it is the selected point, and its tooltip.
pub(crate) type PlotMarker = ([f64; 2], bool, bool, String);

impl ScatterPlot {
    /// Converts the markers' values to picture coordinates. `tick_formatters` formats the values of each axis.
    pub(crate) fn new(
        mut caption: String,
        mut markers: Vec<PlotMarker>,
        tick_formatters: [&dyn Fn(f64) -> String; 2],
    ) -> Self {
        markers.retain(|marker| marker.0.iter().all(|value| value.is_finite()));
        let ticks = [0, 1].map(|axis| {
            let (minimum, maximum) = markers
                .iter()
                .fold((f64::MAX, f64::MIN), |range, marker| (range.0.min(marker.0[axis]), range.1.max(marker.0[axis])));
            let is_logarithmic = minimum > 0.0 && maximum > LOG_SCALE_RATIO * minimum;
            if is_logarithmic {
                caption += ["; logarithmic x axis", "; logarithmic y axis"][axis];
            }
            let to_coordinate = |fraction: f64| {
                (10.0 * (PLOT_AREA[axis][0] + fraction * (PLOT_AREA[axis][1] - PLOT_AREA[axis][0]))).round() / 10.0
            };
            let mut ticks = Vec::new();
            for value in markers.iter_mut().map(|marker| &mut marker.0[axis]) {
                let fraction = if is_logarithmic {
                    (*value / minimum).log(maximum / minimum)
                } else {
                    (*value - minimum) / (maximum - minimum)
                };
                ticks.push((
                    to_coordinate(if maximum > minimum { fraction } else { 0.5 }),
                    tick_formatters[axis](*value),
                ));
                *value = ticks[ticks.len() - 1].0;
            }
            ticks.sort_by(|a, b| a.0.total_cmp(&b.0));
            ticks.dedup_by(|next, previous| next.0 - previous.0 < MIN_TICK_SPACING[axis]);
            ticks
        });
        Self { caption, ticks, markers }
    }
}
