//! Draws the centre line of a [`Spiral`].

use super::trace::Trace;
use crate::optics::spiral::Spiral;

/// Appends `spiral`, with a middle straight of `middle_length`, to `trace`. The result ends at the x where the spiral
/// starts, lower by the spiral's height plus `extra_descent`.
pub(crate) fn append_spiral(mut trace: Trace, spiral: Spiral, middle_length: i64, extra_descent: i64) -> Trace {
    let (start_x, Spiral { radius, pitch, .. }) = (trace.end().x, spiral);
    let compute_corner_x = |turn_index: i64, is_east: bool| {
        let offset = if is_east { middle_length + turn_index * pitch } else { -turn_index * pitch };
        start_x + spiral.compute_lead_length() + offset
    };
    let (legs, mut is_east): (Vec<_>, _) = ((0..).zip(spiral.iter_leg_lengths()).collect(), true);
    let (inward_legs, outward_legs) = (legs.iter().rev().map(|leg| (leg, -1)), legs.iter().map(|leg| (leg, 1)));
    for (&(turn_index, leg_length), sign) in inward_legs.chain(outward_legs) {
        trace = trace
            .extend_to_x(compute_corner_x(turn_index, is_east))
            .add_u_turn(radius, sign * (leg_length + 2 * radius));
        is_east = !is_east;
    }
    trace.extend_to_x(compute_corner_x(0, true)).add_u_turn(radius, -2 * radius - extra_descent).extend_to_x(start_x)
}

#[cfg(test)]
mod tests {
    use super::super::trace::tests::measure_strip_length;
    use super::*;
    use crate::geometry::Point;

    #[test]
    fn spiral_polygons_have_requested_length() {
        for (turn_count, length) in [(0, 380_000.0), (1, 400_000.0), (2, 7_200_001.0), (75, 200_000_000.0)] {
            let spiral = Spiral { radius: 10_000, pitch: 4_000, turn_count };
            let middle_length = spiral.solve_middle_length(length, 1);
            let trace = append_spiral(Trace::from_point(0, 0), spiral, middle_length, 0);
            assert!((trace.length() - length).abs() <= spiral.straight_count() as f64 / 2.0);
            assert_eq!(trace.end(), Point::new(0, -spiral.compute_height()));
            // The strip is wide, so that rounding its edges to the grid barely changes its area.
            let polygons = trace.to_polygons(3_000, 1, 4000);
            assert!(polygons.iter().all(|points| points.len() < 4000));
            let max_x = polygons.iter().flatten().map(|point| point.x).max();
            assert_eq!(max_x, Some(spiral.compute_width(middle_length) + 1_500));
            assert!((measure_strip_length(&polygons, 3_000) / length - 1.0).abs() < 1e-4, "{length}");
        }
    }
}
