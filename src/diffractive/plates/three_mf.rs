//! Writes and reads 3MF: a zip archive of XML files that holds one indexed mesh.

use std::fs::File;
use std::io::{BufReader, Write};
use std::path::Path;

use quick_xml::events::{BytesStart, Event};
use zip::write::SimpleFileOptions;

use super::solid::{MAX_TRIANGLE_COUNT, Solid};
use crate::base::atomic::FileWriter;
use crate::base::error::{Error, Result, bail, ensure};

const MODEL_PATH: &str = "3D/3dmodel.model";
const XML_DECLARATION: &str = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n";
const CONTENT_TYPES: &str = r#"<Types xmlns="http://schemas.openxmlformats.org/package/2006/content-types">
<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>
<Default Extension="model" ContentType="application/vnd.ms-package.3dmanufacturing-3dmodel+xml"/>
</Types>"#;
const RELATIONSHIPS: &str = r#"<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">
<Relationship Target="/3D/3dmodel.model" Id="rel0" Type="http://schemas.microsoft.com/3dmanufacturing/2013/01/3dmodel"/>
</Relationships>"#;
const MODEL_HEADER: &str = r#"<model unit="millimeter" xmlns="http://schemas.microsoft.com/3dmanufacturing/core/2015/02">
<resources><object id="1" type="model"><mesh><vertices>
"#;
const MODEL_TRAILER: &str = "</triangles></mesh></object></resources><build><item objectid=\"1\"/></build></model>\n";
const LINES_PER_CHUNK: usize = 1 << 12;
/// A model with more triangles than this may exceed 4 GiB, and needs ZIP64.
const ZIP64_TRIANGLE_THRESHOLD: usize = 1 << 25;

/// Writes `solid` as a 3MF archive.
pub(crate) fn write_mesh(writer: FileWriter<'_>, solid: &Solid) -> Result<()> {
    let mut zip = zip::ZipWriter::new(writer);
    let options = SimpleFileOptions::default().last_modified_time(zip::DateTime::default()).compression_level(Some(1));
    for (name, text) in
        [("[Content_Types].xml", CONTENT_TYPES), ("_rels/.rels", RELATIONSHIPS), (MODEL_PATH, MODEL_HEADER)]
    {
        zip.start_file(
            name,
            options.large_file(name == MODEL_PATH && solid.triangles.len() > ZIP64_TRIANGLE_THRESHOLD),
        )
        .map_err(Error::new)?;
        write!(zip, "{XML_DECLARATION}{text}")?;
    }
    let (mut float_buffer, mut integer_buffer) = (zmij::Buffer::new(), itoa::Buffer::new());
    let prefixes = ["<vertex x=\"", "\" y=\"", "\" z=\""];
    write_elements(&mut zip, &solid.vertices, prefixes, |value, text| text.push_str(float_buffer.format(value)))?;
    writeln!(zip, "</vertices><triangles>")?;
    let prefixes = ["<triangle v1=\"", "\" v2=\"", "\" v3=\""];
    write_elements(&mut zip, &solid.triangles, prefixes, |value, text| text.push_str(integer_buffer.format(value)))?;
    zip.write_all(MODEL_TRAILER.as_bytes())?;
    zip.finish().map(drop).map_err(Error::new)
}

/// Reads the only mesh of a 3MF file, in mm, with the transforms of its components and build items applied.
pub(crate) fn read_mesh(path: &Path) -> Result<Solid> {
    let mut zip = zip::ZipArchive::new(BufReader::new(File::open(path)?)).map_err(Error::new)?;
    let model = zip.by_name(MODEL_PATH).map_err(|error| Error::new(error).at(MODEL_PATH))?;
    let mut reader = quick_xml::Reader::from_reader(BufReader::with_capacity(1 << 16, model));
    let (mut solid, mut buffer, mut mm_per_unit, mut mesh_count) = (Solid::default(), Vec::new(), 1.0, 0);
    // A component's transform precedes that of its object.
    let mut transforms = Vec::new();
    loop {
        buffer.clear();
        let tag = match reader.read_event_into(&mut buffer).map_err(Error::new)? {
            Event::Start(tag) | Event::Empty(tag) => tag,
            Event::Eof => break,
            _ => continue,
        };
        match AsRef::<[u8]>::as_ref(&tag.local_name().into_inner()) {
            b"vertex" => solid.vertices.push(parse_attributes(&tag, ["x", "y", "z"])?),
            b"triangle" => solid.triangles.push(parse_attributes(&tag, ["v1", "v2", "v3"])?),
            b"mesh" => mesh_count += 1,
            b"model" => mm_per_unit = parse_unit_mm(get_attribute(&tag, "unit")?.as_deref().unwrap_or("millimeter"))?,
            b"component" | b"item" => transforms.extend(get_attribute(&tag, "transform")?),
            _ => {}
        }
        ensure!(
            solid.vertices.len().max(solid.triangles.len()) <= MAX_TRIANGLE_COUNT,
            "the mesh exceeds the limit of {MAX_TRIANGLE_COUNT} triangles"
        );
    }
    ensure!(mesh_count == 1, "{MODEL_PATH} must hold one mesh, not {mesh_count}");
    let is_valid_index = |&vertex: &u32| (vertex as usize) < solid.vertices.len();
    ensure!(solid.triangles.as_flattened().iter().all(is_valid_index), "a triangle names a vertex that is not there");
    for text in transforms {
        let matrix: Vec<f32> = text.split_ascii_whitespace().filter_map(|word| word.parse().ok()).collect();
        ensure!(matrix.len() == 12, "a transform needs twelve numbers");
        for vertex in &mut solid.vertices {
            *vertex = [0, 1, 2].map(|output_axis| {
                (0..3).map(|input_axis| vertex[input_axis] * matrix[3 * input_axis + output_axis]).sum::<f32>()
                    + matrix[9 + output_axis]
            });
        }
    }
    solid.vertices.as_flattened_mut().iter_mut().for_each(|value| *value *= mm_per_unit);
    Ok(solid)
}

/// Writes one XML element per item, with each of its three values preceded by the corresponding prefix.
fn write_elements<T: Copy>(
    writer: &mut impl Write,
    items: &[[T; 3]],
    prefixes: [&str; 3],
    mut format_value: impl FnMut(T, &mut String),
) -> Result<()> {
    let mut text = String::new();
    for items in items.chunks(LINES_PER_CHUNK) {
        text.clear();
        for item in items {
            for (prefix, &value) in prefixes.iter().zip(item) {
                text.push_str(prefix);
                format_value(value, &mut text);
            }
            text.push_str("\"/>\n");
        }
        writer.write_all(text.as_bytes())?;
    }
    Ok(())
}

/// Parses the three attributes `names` of `tag` as numbers.
fn parse_attributes<T: std::str::FromStr + Copy>(tag: &BytesStart<'_>, names: [&str; 3]) -> Result<[T; 3]> {
    let mut values = [None; 3];
    for xml_attribute in tag.attributes().with_checks(false).flatten() {
        if let Some(index) = names.iter().position(|name| *name == xml_attribute.key.0) {
            values[index] = xml_attribute.value.trim_ascii().parse().ok();
        }
    }
    let [Some(a), Some(b), Some(c)] = values else { bail!("an element lacks a number for {}", names.join(", ")) };
    Ok([a, b, c])
}

fn get_attribute(tag: &BytesStart<'_>, name: &str) -> Result<Option<String>> {
    Ok(tag.try_get_attribute(name).map_err(Error::new)?.map(|xml_attribute| xml_attribute.value.into_owned()))
}

/// Returns the length in mm of the 3MF unit named `unit`.
fn parse_unit_mm(unit: &str) -> Result<f32> {
    let units =
        [("micron", 1e-3), ("millimeter", 1.0), ("centimeter", 10.0), ("inch", 25.4), ("foot", 304.8), ("meter", 1e3)];
    let entry = units.iter().find(|(name, _)| *name == unit);
    entry.map(|(_, size)| *size).ok_or_else(|| Error::new(format!("`{}` is not a unit of 3MF", unit.escape_debug())))
}
