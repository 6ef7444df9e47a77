//! Writes binary STL, and reads binary or ASCII STL.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::solid::{MAX_TRIANGLE_COUNT, Solid};
use crate::base::atomic::FileWriter;
use crate::base::error::{Error, Result, ensure};

const HEADER_BYTES: usize = 80;
/// The size of a triangle's record: a normal, three corners and two attribute bytes.
const RECORD_BYTES: usize = 50;
/// The number of records that are encoded or welded as one chunk.
const RECORDS_PER_CHUNK: usize = 1 << 15;

/// Builds an indexed mesh by merging corners with equal coordinates into one vertex.
#[derive(Default)]
struct VertexWelder {
    solid: Solid,
    vertex_indices: FxHashMap<[u32; 3], u32>,
    /// A cache of the previous triangle's keys and vertex indices, most of which the next triangle shares.
    previous_corners: [([u32; 3], Option<u32>); 3],
}

/// Writes `solid` as binary STL, encoding each chunk while the previous one is written.
pub(crate) fn write_mesh(writer: FileWriter<'_>, solid: &Solid) -> Result<()> {
    write!(writer, "{:HEADER_BYTES$}", "Phasewright, in mm")?;
    writer.write_all(&(solid.triangles.len() as u32).to_le_bytes())?;
    let encode_record = |triangle| {
        let ([a, b, c], mut record) = (solid.get_corners(triangle), [0; RECORD_BYTES]);
        let [first_edge, second_edge] =
            [b, c].map(|corner| nalgebra::Vector3::from(corner) - nalgebra::Vector3::from(a));
        let normal = first_edge.cross(&second_edge);
        let values = [(normal / normal.dot(&normal).sqrt().max(f32::MIN_POSITIVE)).into(), a, b, c];
        record
            .as_chunks_mut()
            .0
            .iter_mut()
            .zip(values.as_flattened())
            .for_each(|(bytes, value)| *bytes = value.to_le_bytes());
        record
    };
    let (mut encoded_chunk, mut next_chunk) = (Vec::<[u8; RECORD_BYTES]>::new(), Vec::new());
    for triangles in solid.triangles.chunks(RECORDS_PER_CHUNK).chain([&[][..]]) {
        next_chunk.clear();
        rayon::join(
            || writer.write_all(encoded_chunk.as_flattened()),
            || next_chunk.extend(triangles.iter().map(encode_record)),
        )
        .0?;
        std::mem::swap(&mut encoded_chunk, &mut next_chunk);
    }
    Ok(())
}

/// Reads an STL file. It is binary if its size matches the triangle count in its header.
pub(crate) fn read_mesh(path: &Path) -> Result<Solid> {
    let (mut file, mut header) = (File::open(path)?, Vec::new());
    let file_size = file.metadata()?.len();
    (&mut file).take(HEADER_BYTES as u64 + 4).read_to_end(&mut header)?;
    let triangle_count = header.last_chunk().map_or(0, |&triangle_count| u32::from_le_bytes(triangle_count) as usize);
    if file_size != (HEADER_BYTES + 4 + RECORD_BYTES * triangle_count) as u64 {
        ensure!(header.trim_ascii_start().starts_with(b"solid"), "the file is not an STL file, or is truncated");
        return read_ascii(BufReader::new(header.chain(file)));
    }
    ensure!(triangle_count <= MAX_TRIANGLE_COUNT, "the mesh has more than the limit of {MAX_TRIANGLE_COUNT} triangles");
    // One table of all vertices would exceed the CPU caches, so chunks are welded separately and then merged.
    let (mut solid, batch_size) = (Solid::default(), RECORDS_PER_CHUNK * rayon::current_num_threads().min(16));
    solid.triangles.reserve(triangle_count);
    let mut records = vec![[0; RECORD_BYTES]; batch_size.min(triangle_count)];
    for batch_start in (0..triangle_count).step_by(batch_size) {
        let records = &mut records[..batch_size.min(triangle_count - batch_start)];
        file.read_exact(records.as_flattened_mut())?;
        for chunk in records.par_chunks(RECORDS_PER_CHUNK).map(weld_records).collect::<Vec<_>>() {
            let index_offset = solid.vertices.len() as u32;
            solid.vertices.extend(chunk.vertices);
            solid.triangles.extend(chunk.triangles.iter().map(|corners| corners.map(|corner| index_offset + corner)));
        }
    }
    if triangle_count > RECORDS_PER_CHUNK {
        merge_duplicate_vertices(&mut solid);
    }
    Ok(solid)
}

/// Decodes binary `records` into an indexed mesh.
fn weld_records(records: &[[u8; RECORD_BYTES]]) -> Solid {
    let mut welder = VertexWelder::default();
    welder.vertex_indices.reserve(records.len() * 3 / 4);
    welder.solid.triangles.reserve(records.len());
    for record in records {
        let values = record.as_chunks().0;
        welder.add_triangle([3, 6, 9].map(|corner| [0, 1, 2].map(|axis| f32::from_le_bytes(values[corner + axis]))));
    }
    welder.solid
}

/// Merges vertices with equal coordinates, keeping the first of each group.
fn merge_duplicate_vertices(solid: &mut Solid) {
    // The key starts with y: plates are written row by row, so the input is nearly sorted.
    let mut sort_keys: Vec<u128> = (solid.vertices.par_iter().enumerate())
        .map(|(index, &vertex)| {
            let [x, y, z] = compute_vertex_key(vertex).map(u128::from);
            y << 96 | x << 64 | z << 32 | index as u128
        })
        .collect();
    sort_keys.par_sort();
    let mut new_indices = vec![0; sort_keys.len()];
    for duplicates in sort_keys.chunk_by(|a, b| a >> 32 == b >> 32) {
        duplicates.iter().for_each(|&vertex| new_indices[vertex as u32 as usize] = duplicates[0] as u32);
    }
    drop(sort_keys);
    let mut unique_count = 0;
    for vertex in 0..new_indices.len() {
        if new_indices[vertex] as usize == vertex {
            (solid.vertices[unique_count], new_indices[vertex]) = (solid.vertices[vertex], unique_count as u32);
            unique_count += 1;
        } else {
            new_indices[vertex] = new_indices[new_indices[vertex] as usize];
        }
    }
    solid.vertices.truncate(unique_count);
    solid.triangles.par_iter_mut().for_each(|corners| *corners = corners.map(|corner| new_indices[corner as usize]));
}

/// Returns the bit patterns of `corner` as a hashable key. Adding zero converts −0 to 0.
fn compute_vertex_key(corner: [f32; 3]) -> [u32; 3] {
    corner.map(|value| (value + 0.0).to_bits())
}

/// Parses ASCII STL.
fn read_ascii(file: impl BufRead) -> Result<Solid> {
    let (mut welder, mut corners) = (VertexWelder::default(), Vec::new());
    for (index, line) in file.lines().enumerate() {
        let line = line.map_err(|_| Error::new("the file is not an STL file, or is truncated"))?;
        let mut words = line.split_ascii_whitespace();
        if words.next().is_some_and(|word| word.eq_ignore_ascii_case("vertex")) {
            let coordinates = words.map(|word| word.parse().ok()).collect::<Option<Vec<f32>>>();
            let coordinates = coordinates.and_then(|coordinates| <[f32; 3]>::try_from(coordinates).ok());
            corners.push(coordinates.ok_or_else(|| Error::new("a vertex needs three numbers").on_line(index + 1))?);
        }
        if let [a, b, c] = corners[..] {
            ensure!(
                welder.solid.triangles.len() < MAX_TRIANGLE_COUNT,
                "the mesh has more than the limit of {MAX_TRIANGLE_COUNT} triangles"
            );
            welder.add_triangle([a, b, c]);
            corners.clear();
        }
    }
    Ok(welder.solid)
}

impl VertexWelder {
    /// Adds a triangle, reusing the vertices that already exist.
    #[inline]
    fn add_triangle(&mut self, corners: [[f32; 3]; 3]) {
        let mut next = self.previous_corners;
        for (corner, slot) in corners.into_iter().zip(&mut next) {
            let key = compute_vertex_key(corner);
            let cached_index =
                self.previous_corners.iter().find(|previous| previous.0 == key).and_then(|previous| previous.1);
            let vertex_index = cached_index.unwrap_or_else(|| {
                *self.vertex_indices.entry(key).or_insert_with(|| {
                    self.solid.vertices.push(corner);
                    self.solid.vertices.len() as u32 - 1
                })
            });
            *slot = (key, Some(vertex_index));
        }
        self.previous_corners = next;
        // A triangle with a repeated corner is degenerate, and slicers drop it too.
        let [a, b, c] = next.map(|corner| corner.1.unwrap_or_default());
        if a != b && b != c && c != a {
            self.solid.triangles.push([a, b, c]);
        }
    }
}
