use super::*;

fn with_file<T>(bytes: impl AsRef<[u8]>, read: impl FnOnce(&Path) -> T) -> T {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    read(file.path())
}

fn read_table(bytes: impl AsRef<[u8]>) -> Result<Vec<(u64, f64)>> {
    with_file(bytes, |path| {
        let (mut table, mut rows) = (CsvTable::open(path, &["code", "x_um"])?, Vec::new());
        let (code_column, x_column) = (table.find_column("code")?, table.find_column("x_um")?);
        while let Some(row) = table.next_row()? {
            rows.push((row.parse_integer(code_column)?, row.parse_number(x_column)?));
        }
        Ok(rows)
    })
}

fn read_numbers(text: &str) -> Result<Vec<f64>> {
    with_file(text, |path| {
        let (mut numbers, mut values) = (NumericTable::open(path)?, Vec::new());
        let width = numbers.column_count();
        while let Some(row) = numbers.next_row()? {
            (0..width).try_for_each(|column| row.parse_number(column).map(|value| values.push(value)))?;
        }
        Ok(values)
    })
}

#[test]
fn named_columns_parse_identically_in_every_csv_dialect() {
    let plain_csv = "code,x_um\n7,1.5\n4095,-2\n";
    let utf16: Vec<u8> = format!("\u{feff}{plain_csv}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read_table(utf16).unwrap(), [(7, 1.5), (4095, -2.0)]);
    for text in [
        plain_csv,
        "\u{feff}code,x_um\r\n7,1.5\r\n\r\n4095,\"-2\"\r\n",
        "code,x_um\r7,1.5\r4095,-2",
        "Code,X (µm)\n7,1.5\n4095,-2",
        "Pads, as measured;;\n;;\nX um;Code;\n1,5;7;\n;;\n-2;4095,0;\n",
        "CODE\tnote\tx_um\n 7 \ta, b\t1,5\n4095\t\t−2",
    ] {
        assert_eq!(read_table(text).unwrap(), [(7, 1.5), (4095, -2.0)], "{text:?}");
    }
}

#[test]
fn parse_errors_report_line_and_cause() {
    for (text, line, cause) in [
        ("code,x_um\r\n\r\n1,2\r\n\r\nx,2", Some(5), "`x` is not a number"),
        ("code,x_um\n1.5,2\n", Some(2), "not a whole number"),
        ("code;x_um\n1.000;2\n", Some(2), "thousands"),
        ("code\tx_um\n1\t2,500\n", Some(2), "thousands"),
        ("code;x_um\n1;1.438,5\n", Some(2), "thousands"),
        ("code,x_um\n1,2,5\n", Some(2), "3 cells"),
        ("code,x_um\n1,nan\n", Some(2), "finite"),
        ("code,x_um\n1\n", Some(2), "empty"),
        ("code,x_um,Code\n", Some(1), "two columns"),
        ("code;y_um\n1;2\n", None, "no column `x_um`"),
        ("", None, "no column `code`"),
    ] {
        let error = read_table(text).unwrap_err();
        assert!(error.diagnostic().line == line && error.to_string().contains(cause), "{text:?}: {error}");
    }
}

#[test]
fn numeric_tables_parse_identically_in_every_csv_dialect() {
    for text in [
        "1.5,2,3\n4,5,-6\n",
        "Layer 1\n\na;b;c\n1,5;2;3\n4;5;-6\n",
        "# 2 3\n  1.5e0  2  3\n  4  5 -6",
        "0,1,2\n1.5,2,3\n4,5,-6\n",
        "Rows,2\na,b,c\ncm,cm,\n1.5,2,3\n4,5,-6\n",
        ",0,1,2\n0,1.5,2,3\n1,4,5,-6\n",
        "1,5\t2\t3\t\r\n4\t5\t-6\t\r\n",
    ] {
        assert_eq!(read_numbers(text).unwrap(), [1.5, 2.0, 3.0, 4.0, 5.0, -6.0], "{text:?}");
    }
    for (text, line) in [
        ("1,2,3\n4,5\n", 2),
        ("1,2o,3\n4,5,6\n", 1),
        ("#DIV/0!,2,3\n4,5,6\n", 1),
        ("#N/A\n4\n", 1),
        (",,3\n4,5,6\n", 1),
        ("NA,NA,NA\n4,5,6\n", 1),
        ("1,,\n4,5,6\n", 1),
        ("a,b,c\n,,3\n4,5,6\n", 2),
        ("a,b,c\nx,y,3\n4,5,6\n", 2),
        ("0,1,2\n4,5,6\n", 1),
    ] {
        assert_eq!(read_numbers(text).unwrap_err().diagnostic().line, Some(line));
    }
}
