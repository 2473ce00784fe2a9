//! Printing results: tables for people, or a JSON object a line.

use std::borrow::Cow;
use std::io::{self, Write};

use anyhow::Result;
use bytesize::ByteSize;
use comfy_table::{Table, presets};
use indicatif::HumanCount;
use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;

const REASON_CHARS: usize = 160;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

/// Text with its control characters spelled out, so that it cannot drive the terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    let reorders = |c: char| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let is_unsafe = |c: char| c.is_control() || reorders(c);
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut safe = String::new();
    text.chars()
        .for_each(|c| if is_unsafe(c) { safe.extend(c.escape_default()) } else { safe.push(c) });
    safe.into()
}

/// "1 message", "2,000 messages".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

/// Cuts text short for a table. JSON output has all of it.
pub fn shortened(mut text: String, max_chars: usize) -> String {
    if let Some((end, _)) = text.char_indices().nth(max_chars) {
        text.replace_range(end.., "…");
    }
    text
}

fn cell(field: &str, value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) if field == "reason" => shortened(printable(text).into(), REASON_CHARS),
        Value::String(text) => printable(text).into(),
        Value::Number(number)
            if field.ends_with("bytes") || ["memory", "state_limit"].contains(&field) =>
        {
            ByteSize(number.as_u64().unwrap_or_default()).to_string()
        }
        Value::Array(items) if items.is_empty() => "-".into(),
        Value::Array(items) => items.iter().map(|item| cell(field, item)).join(", "),
        Value::Object(fields) if fields.is_empty() => "-".into(),
        Value::Object(fields) if field == "partitions" => {
            fields.values().map(|part| cell("", part)).join("-")
        }
        Value::Object(_) => printable(&value.to_string()).into(),
        other => other.to_string(),
    }
}

fn print_table(header: Option<&[&str]>, rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows);
    if let Some(header) = header {
        table.set_header(
            header.iter().map(|name| name.trim_start_matches("messages_").to_uppercase()),
        );
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    Ok(writeln!(io::stdout(), "{}", table.trim_fmt())?)
}

pub fn write_json(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    out.write_all(b"\n")
}

impl Output {
    /// Reports something done: `value` as JSON, or the sentence.
    pub fn done(self, value: &impl Serialize, sentence: impl AsRef<str>) -> Result<()> {
        match self.json {
            true => write_json(&mut io::stdout(), value)?,
            false => writeln!(io::stdout(), "{}", printable(sentence.as_ref()))?,
        }
        Ok(())
    }

    /// A table of these columns. JSON has every field.
    pub fn list(self, rows: &[Value], columns: &[&str]) -> Result<()> {
        if self.json {
            let mut out = io::BufWriter::new(io::stdout().lock());
            rows.iter().try_for_each(|row| write_json(&mut out, row))?;
            return Ok(out.flush()?);
        }
        let cells = |row: &Value| columns.iter().map(|column| cell(column, &row[column])).collect();
        print_table(Some(columns), rows.iter().map(cells))
    }

    /// One thing: a line for each field that has a value, then a table for each list of objects.
    pub fn describe(self, value: &Value) -> Result<()> {
        if self.json {
            return self.done(value, "");
        }
        let fields =
            value.as_object().into_iter().flatten().flat_map(|(name, value)| match value {
                Value::Object(inner) => inner.iter().collect(),
                _ => vec![(name, value)],
            });
        let fields =
            fields.filter(|(_, value)| !value.is_null() && **value != Value::Array(Vec::new()));
        let (tables, plain): (Vec<_>, Vec<_>) = fields.partition(|(_, value)| value[0].is_object());
        print_table(
            None,
            plain.into_iter().map(|(name, value)| vec![name.clone(), cell(name, value)]),
        )?;

        for (name, rows) in tables {
            let rows = rows.as_array().map_or(&[][..], Vec::as_slice);
            let columns =
                rows[0].as_object().into_iter().flatten().map(|(column, _)| column.as_str());
            let used = columns.filter(|column| rows.iter().any(|row| !row[column].is_null()));
            writeln!(io::stdout(), "\n{name}")?;
            self.list(rows, &used.collect_vec())?;
        }
        Ok(())
    }
}
