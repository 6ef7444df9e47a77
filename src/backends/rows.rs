//! Writes long tables. Each chunk of rows is formatted in parallel while the previous chunk is written.

use std::io::Write;

use rayon::prelude::*;

use crate::base::atomic::FileWriter;
use crate::base::error::Result;

const ROWS_PER_CHUNK: usize = 1 << 15;

/// Writes `items` in order. `format_item` appends the text of one item, which has about `rows_per_item` rows.
pub(crate) fn write_rows<T: Sync>(
    writer: FileWriter<'_>,
    items: &[T],
    rows_per_item: usize,
    format_item: impl Fn(&T, &mut String) + Sync,
) -> Result<()> {
    let items_per_chunk = ROWS_PER_CHUNK.div_ceil(rows_per_item).min(items.len()).max(1);
    let (mut formatted_texts, mut next_texts) =
        (vec![String::new(); items_per_chunk], vec![String::new(); items_per_chunk]);
    for items in items.chunks(items_per_chunk).chain([&[][..]]) {
        let write_formatted =
            || formatted_texts.iter_mut().try_for_each(|text| writer.write_all(text.as_bytes()).map(|()| text.clear()));
        rayon::join(write_formatted, || {
            items.par_iter().zip(&mut next_texts).for_each(|(item, text)| format_item(item, text))
        })
        .0?;
        std::mem::swap(&mut formatted_texts, &mut next_texts);
    }
    Ok(())
}
