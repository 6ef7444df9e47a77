//! The elements of a GDSII cell, and their parser. Coordinates are in the library's database unit.

use super::GdsLayer;
use super::record::{Record, RecordReader, RecordType};
use super::{Cell, CellNameTable};
use crate::base::error::Result;
use crate::geometry::{Point, Transform};

/// A BOUNDARY or BOX element.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Polygon {
    pub(crate) layer: GdsLayer,
    /// The vertices. The first vertex is not repeated at the end.
    pub(crate) points: Vec<Point>,
    pub(crate) properties: Vec<Property>,
}

/// A PATH element: a centre line with a width.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct PathElement {
    pub(crate) layer: GdsLayer,
    pub(crate) points: Vec<Point>,
    pub(crate) width: i64,
    pub(crate) ends: PathEnds,
    pub(crate) properties: Vec<Property>,
}

/// The shape of both ends of a path.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum PathEnds {
    Flush,
    Round,
    /// Extended by half the width beyond each end point.
    Square,
    /// Extended by these distances beyond the first and the last point.
    Extended(i64, i64),
}

/// A TEXT element, which labels a position.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct TextElement {
    pub(crate) layer: GdsLayer,
    pub(crate) position: Point,
    pub(crate) text: String,
    pub(crate) properties: Vec<Property>,
}

/// An SREF or AREF element: one instance of a cell, or an array of instances. Each instance is mirrored about the
/// x axis, magnified, rotated and translated, in that order.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Reference {
    /// An index into [`super::Library::cells`].
    pub(crate) cell_index: usize,
    pub(crate) origin: Point,
    pub(crate) is_mirrored: bool,
    pub(crate) magnification: f64,
    /// The anticlockwise rotation.
    pub(crate) rotation_degrees: f64,
    /// The column count and the row count, each at least 1.
    pub(crate) counts: [u16; 2],
    /// The vectors from `origin` to one pitch past the last column, and to one pitch past the last row.
    pub(crate) spans: [Point; 2],
    pub(crate) properties: Vec<Property>,
}

/// A PROPATTR and PROPVALUE pair that is attached to an element.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Property {
    pub(crate) attribute: i16,
    pub(crate) value: String,
}

impl Reference {
    /// Returns the number of instances in the array.
    pub(crate) fn instance_count(&self) -> usize {
        usize::from(self.counts[0]) * usize::from(self.counts[1])
    }

    /// Returns the transform from the cell's coordinates to its parent's, for each instance of the array.
    pub(crate) fn iter_transforms(&self) -> impl Iterator<Item = Transform> + '_ {
        let linear_transform = Transform::new(self.is_mirrored, self.magnification, self.rotation_degrees);
        let iter_offsets = |axis: usize| {
            let (span, count) = (self.spans[axis], f64::from(self.counts[axis]));
            let scale_span = move |length: i64, index: u16| (length as f64 * f64::from(index) / count).round() as i64;
            (0..self.counts[axis]).map(move |index| Point::new(scale_span(span.x, index), scale_span(span.y, index)))
        };
        iter_offsets(1).flat_map(move |row| {
            iter_offsets(0).map(move |column| linear_transform.translated(self.origin + row + column))
        })
    }
}

/// Parses the element that starts with `start_record`, and adds it to `cell`.
pub(super) fn parse_element<'a>(
    start_record: &Record,
    records: &mut RecordReader<'a>,
    cell: &mut Cell,
    names: &mut CellNameTable<'a>,
) -> Result<()> {
    if ![
        RecordType::BOUNDARY,
        RecordType::BOX,
        RecordType::PATH,
        RecordType::TEXT,
        RecordType::SREF,
        RecordType::AREF,
        RecordType::NODE,
    ]
    .contains(&start_record.kind)
    {
        return Err(start_record.make_unexpected_error("outside any element"));
    }
    let ElementFields {
        layer_number,
        datatype,
        mut points,
        properties,
        text,
        name_index,
        counts,
        path_fields,
        transform_fields,
    } = ElementFields::parse_records(records, names)?;
    let make_missing_error =
        |description: &str| start_record.make_error(format!("starts an element without {description}"));
    let require_layer =
        || layer_number.map(|number| GdsLayer { number, datatype }).ok_or_else(|| make_missing_error("a layer"));
    let &origin = points.first().ok_or_else(|| make_missing_error("coordinates"))?;
    match start_record.kind {
        RecordType::BOUNDARY | RecordType::BOX => {
            if points.len() > 1 && points.last() == Some(&origin) {
                points.pop();
            }
            cell.polygons.push(Polygon { layer: require_layer()?, points, properties });
        }
        RecordType::PATH => {
            let ends = match path_fields.path_type {
                0 => PathEnds::Flush,
                1 => PathEnds::Round,
                2 => PathEnds::Square,
                4 => PathEnds::Extended(path_fields.begin_extension, path_fields.end_extension),
                path_type => return Err(start_record.make_error(format!("starts a path of unknown type {path_type}"))),
            };
            cell.paths.push(PathElement {
                layer: require_layer()?,
                points,
                width: path_fields.width.abs(),
                ends,
                properties,
            });
        }
        RecordType::TEXT => {
            cell.texts.push(TextElement { layer: require_layer()?, position: origin, text, properties })
        }
        RecordType::SREF | RecordType::AREF => {
            let (counts, spans) = match (start_record.kind, counts, &points[..]) {
                (RecordType::SREF, _, [_]) => ([1, 1], [Point::default(); 2]),
                (RecordType::SREF, ..) => return Err(make_missing_error("a single origin")),
                (_, _, &[_, column_end, row_end]) if !counts.contains(&0) => {
                    (counts, [column_end - origin, row_end - origin])
                }
                _ => return Err(make_missing_error("three points, or without a column and a row")),
            };
            let (magnification, degrees) = (transform_fields.magnification.unwrap_or(1.0), transform_fields.degrees);
            if !(1e-6..=1e6).contains(&magnification) {
                return Err(start_record.make_error(format!("places a cell at a magnification of {magnification:e}")));
            }
            if transform_fields.flags & 0b110 != 0 {
                return Err(start_record.make_error(
                    "specifies an absolute angle or magnification, which layout tools interpret differently",
                ));
            }
            cell.references.push(Reference {
                cell_index: name_index.ok_or_else(|| make_missing_error("a cell name"))?,
                origin,
                is_mirrored: transform_fields.flags < 0,
                magnification,
                rotation_degrees: degrees,
                counts,
                spans,
                properties,
            });
        }
        _ => {}
    }
    Ok(())
}

/// The values of the records of one element, of any type.
#[derive(Default)]
struct ElementFields {
    layer_number: Option<i16>,
    datatype: i16,
    points: Vec<Point>,
    properties: Vec<Property>,
    text: String,
    /// The index of the referenced cell's name in the name table.
    name_index: Option<usize>,
    counts: [u16; 2],
    path_fields: PathFields,
    transform_fields: TransformFields,
}

/// The values of the WIDTH, PATHTYPE, BGNEXTN and ENDEXTN records.
#[derive(Default)]
struct PathFields {
    width: i64,
    path_type: i16,
    begin_extension: i64,
    end_extension: i64,
}

/// The values of the STRANS, MAG and ANGLE records.
#[derive(Default)]
struct TransformFields {
    flags: i16,
    magnification: Option<f64>,
    degrees: f64,
}

impl ElementFields {
    /// Parses the records of an element up to and including its ENDEL record.
    fn parse_records<'a>(records: &mut RecordReader<'a>, names: &mut CellNameTable<'a>) -> Result<Self> {
        let (mut fields, mut attribute) = (Self::default(), 0);
        loop {
            let record = records.read_record()?;
            match record.kind {
                RecordType::ENDEL => return Ok(fields),
                // KLayout continues a long polygon in further XY records.
                RecordType::XY => fields.points.extend(record.parse_points()?),
                RecordType::LAYER => fields.layer_number = Some(record.parse_i16_array::<1>()?[0]),
                RecordType::DATATYPE | RecordType::TEXTTYPE | RecordType::BOXTYPE | RecordType::NODETYPE => {
                    [fields.datatype] = record.parse_i16_array()?
                }
                RecordType::WIDTH => fields.path_fields.width = record.parse_i32()?,
                RecordType::PATHTYPE => [fields.path_fields.path_type] = record.parse_i16_array()?,
                RecordType::BGNEXTN => fields.path_fields.begin_extension = record.parse_i32()?,
                RecordType::ENDEXTN => fields.path_fields.end_extension = record.parse_i32()?,
                RecordType::SNAME => fields.name_index = Some(names.intern_name(&record)),
                RecordType::COLROW => fields.counts = record.parse_i16_array()?.map(i16::cast_unsigned),
                RecordType::STRANS => [fields.transform_fields.flags] = record.parse_i16_array()?,
                RecordType::MAG => fields.transform_fields.magnification = Some(record.parse_reals::<1>()?[0]),
                RecordType::ANGLE => [fields.transform_fields.degrees] = record.parse_reals()?,
                RecordType::STRING => fields.text = record.parse_text(),
                RecordType::PROPATTR => [attribute] = record.parse_i16_array()?,
                RecordType::PROPVALUE => fields.properties.push(Property { attribute, value: record.parse_text() }),
                RecordType::PRESENTATION | RecordType::ELFLAGS | RecordType::PLEX => {}
                _ => return Err(record.make_unexpected_error("inside an element")),
            }
        }
    }
}
