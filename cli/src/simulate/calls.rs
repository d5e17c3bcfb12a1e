//! Reads calls from CSV, one row at a time.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use csv::{ReaderBuilder, StringRecord};
use resilience::{Call, Direction, Key, Priority};
use unicode_normalization::UnicodeNormalization;

use super::numbers::{self, DecimalMark};
use super::replay::Arrival;
use crate::text::warn;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How far into the file the header may be, below titles and comments.
const MAX_PREAMBLE_BYTES: u64 = 64 << 10;
/// An unclosed quote would otherwise pull the rest of the file into memory.
const MAX_ROW_BYTES: u64 = 1 << 20;
const MAX_KEYS: usize = 16;

/// A name without case, accents, spaces or punctuation, so that "Time (ms)" is `time_ms`.
pub fn squash(title: &str) -> String {
    title.nfkd().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

pub fn priority(text: &str) -> anyhow::Result<Priority> {
    Priority::from_name(&squash(text)).context("write critical, high, normal or low")
}

fn reader<R: Read>(input: R, separator: u8) -> csv::Reader<R> {
    ReaderBuilder::new().has_headers(false).flexible(true).delimiter(separator).from_reader(input)
}

/// Where each column is.
#[derive(Default)]
struct Columns {
    titles: StringRecord,
    separator: u8,
    decimal_mark: DecimalMark,
    time: Option<usize>,
    resource: Option<usize>,
    origin: Option<usize>,
    entrance: Option<usize>,
    inbound: Option<usize>,
    cost: Option<usize>,
    priority: Option<usize>,
    duration: Option<usize>,
    error: Option<usize>,
    keys: [Option<usize>; MAX_KEYS],
    ignored: Vec<String>,
}

impl Columns {
    /// `None` if the line is not the header.
    fn from_line(line: &[u8]) -> Option<anyhow::Result<Self>> {
        // A reader is slow to make, and a file with no header has thousands of lines to try.
        squash(&String::from_utf8_lossy(line)).contains("timems").then_some(())?;
        SEPARATORS.into_iter().find_map(|separator| {
            let titles = reader(line, separator).into_records().next()?.ok()?;
            let has = |name| titles.iter().any(|title| squash(title) == name);
            (has("timems") && has("resource")).then(|| Self::new(&titles, separator))
        })
    }

    fn new(titles: &StringRecord, separator: u8) -> anyhow::Result<Self> {
        let mut columns = Self { titles: titles.clone(), separator, ..Self::default() };
        for (at, title) in titles.iter().enumerate() {
            let name = squash(title);
            let key_index = name.strip_prefix("key").and_then(|index| index.parse::<usize>().ok());
            let column = match (name.as_str(), key_index) {
                ("timems", _) => &mut columns.time,
                ("resource", _) => &mut columns.resource,
                ("origin", _) => &mut columns.origin,
                ("entrance", _) => &mut columns.entrance,
                ("inbound", _) => &mut columns.inbound,
                ("cost", _) => &mut columns.cost,
                ("priority", _) => &mut columns.priority,
                ("durationms", _) => &mut columns.duration,
                ("error", _) => &mut columns.error,
                ("key", _) => &mut columns.keys[0],
                (_, Some(index)) => columns.keys.get_mut(index).with_context(|| {
                    format!("a call can have {MAX_KEYS} keys here, so there is no {title:?}")
                })?,
                ("", _) => continue,
                _ => {
                    columns.ignored.push(title.trim().to_owned());
                    continue;
                }
            };
            ensure!(column.replace(at).is_none(), "there are two columns for {title:?}");
        }
        ensure!(
            columns.keys.is_sorted_by_key(Option::is_none),
            "key columns count from 0 with no gap, as key_index does: key, key1, key2"
        );
        Ok(columns)
    }

    /// Blank rows, comments, and the header again where files were joined.
    fn holds_no_call(&self, row: &StringRecord) -> bool {
        let (time, first) = (cell(row, self.time), cell(row, Some(0)));
        // A spreadsheet's #N/A in a row that has a resource is an error, and no comment.
        let is_comment = first.starts_with("# ")
            || first.starts_with('#') && row.iter().skip(1).all(str::is_empty);
        !time.starts_with(|first: char| first.is_ascii_digit())
            && (row.iter().all(|cell| cell.trim().is_empty())
                || is_comment
                || squash(time) == "timems")
    }

    /// Whether a cell holds a line that looks like a row, as it does after a stray quote.
    fn has_swallowed_rows(&self, row: &StringRecord) -> bool {
        let mut lines = row.iter().flat_map(|cell| cell.split(['\n', '\r']).skip(1));
        lines.any(|line| {
            let mut cells = line.split(char::from(self.separator));
            line.contains(char::from(self.separator))
                && cells.any(|cell| numbers::millionths(cell.trim(), self.decimal_mark).is_ok())
        })
    }

    fn parse<T>(
        &self,
        row: &StringRecord,
        column: Option<usize>,
        default: Option<T>,
        parse: impl Fn(&str) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let (text, title) = (cell(row, column), || cell(&self.titles, column));
        match default {
            Some(default) if text.is_empty() => Ok(default),
            _ => parse(text).or_else(|cause| match numbers::is_missing(text) {
                true => default.with_context(|| format!("{} is missing", title())),
                false => bail!("{} is {:?}: {cause}", title(), shortened(text)),
            }),
        }
    }

    fn arrival<'a>(
        &self,
        row: &'a StringRecord,
        keys: &'a mut [Key<'a>; MAX_KEYS],
    ) -> anyhow::Result<Arrival<'a>> {
        ensure!(
            row.iter().skip(self.titles.len()).all(|cell| cell.trim().is_empty()),
            "the row has {} cells and the header {}; quote a cell that holds the separator",
            row.len(),
            self.titles.len()
        );
        let mut key_count = 0;
        for (index, column) in self.keys.iter().map_while(|column| *column).enumerate() {
            let text = cell(row, Some(column));
            if !text.is_empty() {
                (keys[index], key_count) = (text.into(), index + 1);
            }
        }
        let nanoseconds = |text: &str| {
            numbers::millionths(text.trim_end_matches("ms").trim_end(), self.decimal_mark)
        };
        let count = |text: &str| numbers::count(text, self.decimal_mark);
        let call = Call::new()
            .origin(cell(row, self.origin))
            .entrance(cell(row, self.entrance))
            .keys(&keys[..key_count])
            .cost(self.parse(row, self.cost, Some(1), count)?);
        let inbound = self.parse(row, self.inbound, Some(false), numbers::flag)?;
        let priority = self.parse(row, self.priority, Some(Priority::Normal), priority)?;
        Ok(Arrival {
            time_ns: self.parse(row, self.time, None, nanoseconds)?,
            resource: cell(row, self.resource),
            call: call.priority(priority).direction(Direction::inbound_if(inbound)),
            duration_ns: self.parse(row, self.duration, Some(0), nanoseconds)?,
            fails: self.parse(row, self.error, Some(false), numbers::flag)?,
        })
    }
}

fn cell(row: &StringRecord, column: Option<usize>) -> &str {
    let text = column.and_then(|at| row.get(at)).unwrap_or_default().trim();
    // The CSV reader leaves the quotes of a cell that has a space before it, as in `1, "api"`.
    text.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(text)
}

fn shortened(text: &str) -> String {
    text.chars().take(60).collect()
}

/// Counts lines and bounds rows. It gives the CSV reader one line at a time, so the count is that
/// of the row being read, whatever the line ends and however many blank lines came before.
struct Lines<R> {
    input: R,
    line: u64,
    last_byte: u8,
    row_start: Option<u64>,
    row_bytes: u64,
}

impl<R: BufRead> Read for Lines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let is_end = |byte: &u8| matches!(byte, b'\n' | b'\r');
        let ready = self.input.fill_buf()?;
        let line_bytes = ready.iter().position(is_end).map_or(ready.len(), |at| at + 1);
        let piece = &ready[..line_bytes.min(buffer.len())];
        let (Some(first), Some(last)) = (piece.first(), piece.last()) else { return Ok(0) };
        self.line +=
            u64::from(is_end(&self.last_byte) && (self.last_byte, *first) != (b'\r', b'\n'));
        self.last_byte = *last;
        if self.row_start.is_some() || !is_end(first) {
            self.row_start.get_or_insert(self.line);
            self.row_bytes += piece.len() as u64;
        }
        if self.row_bytes > MAX_ROW_BYTES {
            return Err(io::Error::other("the row is longer than 1 MiB; is a quote not closed?"));
        }
        let length = piece.len();
        buffer[..length].copy_from_slice(piece);
        self.input.consume(length);
        Ok(length)
    }
}

/// Finds the header, and returns it with the lines below it.
fn open(path: &Path, name: &str) -> anyhow::Result<(Columns, Lines<impl BufRead + use<>>)> {
    let unreadable = || format!("{name}: cannot read it");
    let mut input: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(File::open(path).with_context(unreadable)?),
    };
    let mut start = Vec::new();
    input.by_ref().take(MAX_PREAMBLE_BYTES).read_to_end(&mut start).with_context(unreadable)?;
    let (mut line, mut offset) = (1, 0);
    for text in start.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')) {
        offset += text.len();
        if let Some(columns) = Columns::from_line(text) {
            let columns = columns.with_context(|| format!("{name}:{line}"))?;
            let last_byte = start[offset - 1];
            let input = BufReader::new(Cursor::new(start.split_off(offset)).chain(input));
            return Ok((columns, Lines { input, line, last_byte, row_start: None, row_bytes: 0 }));
        }
        line += u64::from(!(text.ends_with(b"\r") && start.get(offset) == Some(&b'\n')));
    }
    bail!(
        "{name}: found no header; the file must be UTF-8 CSV with the columns time_ms and resource"
    )
}

/// Hands each call of a file to `play`, in order.
pub fn read(
    path: &Path,
    decimal_mark: Option<char>,
    play: &mut impl FnMut(&Arrival<'_>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let name = path.to_string_lossy();
    let (mut columns, lines) = open(path, &name)?;
    columns.decimal_mark = match (decimal_mark, columns.separator) {
        (Some(mark), _) => DecimalMark::Given(mark),
        (None, b';') => DecimalMark::Unknown,
        (None, _) => DecimalMark::LikelyPoint,
    };
    if !columns.ignored.is_empty() {
        warn(format_args!(
            "note: {name}: ignoring the columns {:?}; the known ones are time_ms, resource, \
             origin, entrance, key, inbound, cost, priority, duration_ms and error",
            columns.ignored
        ));
    }
    let (mut rows, mut row) = (reader(lines, columns.separator), StringRecord::new());
    let mut previous_ns = 0;
    let mut play_row = |row: &StringRecord, lines: u64| {
        ensure!(lines == 1 || !columns.has_swallowed_rows(row), "a quote is not closed");
        if columns.holds_no_call(row) {
            return Ok(());
        }
        let mut keys = [Key::Absent; MAX_KEYS];
        let arrival = columns.arrival(row, &mut keys)?;
        ensure!(
            arrival.time_ns >= previous_ns,
            "time_ms goes back from {} to {}; sort the calls by time",
            numbers::format_ms(previous_ns),
            numbers::format_ms(arrival.time_ns)
        );
        previous_ns = arrival.time_ns;
        play(&arrival)
    };
    loop {
        let read = rows.read_record(&mut row);
        let lines = rows.get_mut();
        let line = lines.row_start.take().unwrap_or(lines.line);
        lines.row_bytes = 0;
        let played = match read {
            Ok(false) => return Ok(()),
            Ok(true) => play_row(&row, lines.line + 1 - line),
            Err(error) if error.is_io_error() => Err(anyhow!("{error}")),
            Err(_) => Err(anyhow!("it is not UTF-8; save the file as UTF-8")),
        };
        played.with_context(|| format!("{name}:{line}"))?;
    }
}
