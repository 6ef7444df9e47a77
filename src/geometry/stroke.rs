//! Converts a GDSII path to a polygon, with the same corner joins as KLayout.

use std::f64::consts::PI;

use nalgebra::Vector2;

use super::gds::{PathElement, PathEnds};

type PlaneVector = Vector2<f64>;

const ROUND_END_POINT_COUNT: u32 = 16;

/// Returns the outline of `path`. The ring may overlap itself on the inside of a tight bend, so the path is the area
/// with a non-zero winding number.
pub(crate) fn stroke_path(path: &PathElement) -> Vec<[f64; 2]> {
    let mut centreline: Vec<PlaneVector> = path.points.iter().map(|point| point.to_f64().into()).collect();
    centreline.dedup();
    let half_width = path.width as f64 / 2.0;
    let mut end_extensions = match path.ends {
        PathEnds::Flush | PathEnds::Round => [0.0; 2],
        PathEnds::Square => [half_width; 2],
        PathEnds::Extended(begin, end) => [begin as f64, end as f64],
    };
    let mut directions: Vec<_> = centreline.windows(2).map(|pair| (pair[1] - pair[0]).normalize()).collect();
    if let [single_point] = centreline[..] {
        centreline.push(single_point);
        directions.push(PlaneVector::x());
    }
    let mut ring = Vec::new();
    // Each iteration adds the right-hand side and then reverses the path.
    for _ in 0..2 {
        let (first_direction, last_direction) = (directions[0], directions[directions.len() - 1]);
        ring.push(
            centreline[0] - first_direction * end_extensions[0] + compute_right_normal(first_direction) * half_width,
        );
        for (points, directions) in centreline.windows(3).zip(directions.windows(2)) {
            let min_segment_length = (points[1] - points[0]).norm().min((points[2] - points[1]).norm());
            push_corner_join(points[1], [directions[0], directions[1]], half_width, min_segment_length, &mut ring);
        }
        let end = centreline[centreline.len() - 1] + last_direction * end_extensions[1];
        ring.push(end + compute_right_normal(last_direction) * half_width);
        if path.ends == PathEnds::Round {
            ring.extend((0..ROUND_END_POINT_COUNT).map(|point_index| {
                let (sin, cos) = libm::sincos(PI * (f64::from(point_index) + 0.5) / f64::from(ROUND_END_POINT_COUNT));
                end + (compute_right_normal(last_direction) * cos + last_direction * sin)
                    * (half_width / libm::cos(PI / f64::from(2 * ROUND_END_POINT_COUNT)))
            }));
        }
        centreline.reverse();
        directions = directions.iter().rev().map(|direction| -direction).collect();
        end_extensions.reverse();
    }
    ring.into_iter().map(Into::into).collect()
}

/// Returns `direction` rotated clockwise by 90°.
fn compute_right_normal(direction: PlaneVector) -> PlaneVector {
    PlaneVector::new(direction.y, -direction.x)
}

/// Appends to `ring` the right-hand join at `vertex` between the unit directions `incoming` and `outgoing`.
/// `min_segment_length` is the length of the shorter of the two segments.
fn push_corner_join(
    vertex: PlaneVector,
    [incoming, outgoing]: [PlaneVector; 2],
    half_width: f64,
    min_segment_length: f64,
    ring: &mut Vec<PlaneVector>,
) {
    let (sin, cos) = (incoming.perp(&outgoing), incoming.dot(&outgoing));
    let (start, end) =
        (vertex + compute_right_normal(incoming) * half_width, vertex + compute_right_normal(outgoing) * half_width);
    let is_outer_side = sin >= 0.0;
    // The mitre point is half_width · tan(turn angle / 2) along each segment.
    if (is_outer_side && cos >= -1e-12) || (!is_outer_side && -sin * half_width < min_segment_length * (1.0 + cos)) {
        ring.push(start + incoming * (half_width * sin / (1.0 + cos)));
    } else if is_outer_side {
        ring.extend([start + incoming * half_width, end - outgoing * half_width]);
    } else {
        ring.extend([start, vertex, end]);
    }
}
