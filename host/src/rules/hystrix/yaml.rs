//! YAML, flattened into properties as Spring flattens it.

use std::collections::{HashMap, HashSet};

use saphyr_parser::{Event, Parser, ScalarStyle, ScanError};

use super::settings::is_ours;
use crate::rules::bounds::{MAX_FILE_BYTES, MAX_PROPERTIES};
use crate::rules::document::{Node, Value};
use crate::rules::error::{Fault, quoted};
use crate::rules::size::at_most;

const MAX_DEPTH: usize = 64;
const KEYS_AND_VALUES: &str = "keys and values of YAML";

/// The properties of each document.
pub(super) fn parse(text: &str, notes: &mut Vec<Fault>) -> Result<Vec<Vec<Node>>, Fault> {
    // The parser holds a whole `[...]` or `{...}` before it gives the first item.
    if let Some(flow) = text.find(['[', '{']) {
        let marks = text[flow..].bytes().filter(|byte| b",:?[]{}&*!#'\"".contains(byte)).count();
        at_most(marks, MAX_PROPERTIES, "marks of YAML after its first bracket")?;
    }
    let tree = Tree::parse(text)?;
    let mut flattener = Flattener { items: &tree.items, notes, visits: 0, bytes: 0 };
    let flatten = |root: &usize| {
        let mut properties = Vec::new();
        let Item { line, content } = &tree.items[*root];
        match content {
            Content::Map(_) => flattener.flatten("", *line, *root, 0, &mut properties)?,
            Content::Scalar(text) if text.is_empty() => {}
            _ => return Err(Fault::at(*line, "a YAML document must be lines of `key: value`")),
        }
        Ok(properties)
    };
    tree.roots.iter().map(flatten).collect()
}

struct Item {
    line: usize,
    content: Content,
}

/// Items are named by their positions, so an alias copies nothing.
enum Content {
    Scalar(String),
    List(Vec<usize>),
    /// Keys and values in turn.
    Map(Vec<usize>),
}

#[derive(Default)]
struct Tree {
    items: Vec<Item>,
    roots: Vec<usize>,
}

impl Tree {
    fn parse(text: &str) -> Result<Self, Fault> {
        let (mut tree, mut anchors) = (Self::default(), HashMap::new());
        let mut open: Vec<usize> = Vec::new();
        for (count, event) in Parser::new_from_str(text).enumerate() {
            at_most(count, MAX_PROPERTIES, KEYS_AND_VALUES)?;
            let (event, span) = event.map_err(|error| syntax_error(text, &error))?;
            let line = span.start.line();
            let (content, anchor) = match event {
                Event::Scalar(text, style, anchor, tag) => {
                    let is_key = open.last().is_some_and(|parent| tree.wants_key(*parent));
                    let is_typed = style == ScalarStyle::Plain && tag.is_none() && !is_key;
                    let typed = is_typed.then(|| typed(&text)).flatten();
                    (Content::Scalar(typed.unwrap_or_else(|| text.into_owned())), anchor)
                }
                Event::SequenceStart(anchor, _) => (Content::List(Vec::new()), anchor),
                Event::MappingStart(anchor, _) => (Content::Map(Vec::new()), anchor),
                Event::SequenceEnd | Event::MappingEnd => {
                    open.pop();
                    continue;
                }
                Event::Alias(anchor) => {
                    let unknown = || Fault::at(line, "not valid YAML: an alias has no anchor");
                    tree.attach(open.last(), *anchors.get(&anchor).ok_or_else(unknown)?);
                    continue;
                }
                _ => continue,
            };
            let position = tree.items.len();
            tree.attach(open.last(), position);
            if !matches!(content, Content::Scalar(_)) {
                open.push(position);
            }
            anchors.insert(anchor, position);
            tree.items.push(Item { line, content });
        }
        Ok(tree)
    }

    fn wants_key(&self, parent: usize) -> bool {
        matches!(&self.items[parent].content, Content::Map(items) if items.len() % 2 == 0)
    }

    fn attach(&mut self, parent: Option<&usize>, child: usize) {
        match parent.map(|parent| &mut self.items[*parent].content) {
            Some(Content::List(items) | Content::Map(items)) => items.push(child),
            _ => self.roots.push(child),
        }
    }
}

fn syntax_error(text: &str, error: &ScanError) -> Fault {
    let line = error.marker().line().clamp(1, text.split('\n').count());
    let source = text.lines().nth(line - 1).unwrap_or_default();
    let advice = match error.info().contains('@') {
        true => "; Maven fills in @...@, so load the copy in target/classes, or quote the value",
        false => "",
    };
    Fault::at(line, format!("not valid YAML: {}, in {}{advice}", error.info(), quoted(source)))
}

/// The text that Spring gives an unquoted null, flag or whole number. It reads YAML 1.1.
fn typed(text: &str) -> Option<String> {
    Some(match text {
        "~" | "null" | "Null" | "NULL" => String::new(),
        "yes" | "Yes" | "YES" | "on" | "On" | "ON" => "true".into(),
        "no" | "No" | "NO" | "off" | "Off" | "OFF" => "false".into(),
        _ if text.starts_with(|first: char| first.is_ascii_digit()) => {
            let digits = text.replace('_', "");
            let radixes = [("0x", 16), ("0b", 2), ("0", 8), ("", 10)];
            let (digits, radix) = radixes
                .iter()
                .find_map(|(prefix, radix)| Some((digits.strip_prefix(prefix)?, *radix)))?;
            u64::from_str_radix(digits, radix).ok()?.to_string()
        }
        _ => return None,
    })
}

/// A key, its line, and the position of its value.
type Field<'a> = (&'a str, usize, usize);

/// Counts its work, since a few aliases can stand for billions of values.
struct Flattener<'a> {
    items: &'a [Item],
    notes: &'a mut Vec<Fault>,
    visits: usize,
    bytes: usize,
}

impl<'a> Flattener<'a> {
    fn visit(&mut self, line: usize, depth: usize, bytes: usize) -> Result<(), Fault> {
        (self.visits, self.bytes) = (self.visits + 1, self.bytes + bytes);
        if depth > MAX_DEPTH {
            let cause = format!("YAML may nest {MAX_DEPTH} deep, and no value may hold itself");
            return Err(Fault::at(line, cause));
        }
        at_most(self.visits, 2 * MAX_PROPERTIES, "keys and values, with aliases written out")?;
        at_most(self.bytes, 8 * MAX_FILE_BYTES as usize, "bytes, with keys written out in full")
    }

    fn flatten(
        &mut self,
        path: &str,
        line: usize,
        position: usize,
        depth: usize,
        properties: &mut Vec<Node>,
    ) -> Result<(), Fault> {
        self.visit(line, depth, path.len())?;
        match &self.items[position].content {
            Content::Scalar(text) => {
                self.visit(line, depth, text.len())?;
                properties.push(Node { key: path.into(), line, value: Value::Text(text.clone()) });
            }
            Content::List(items) => {
                for (index, item) in items.iter().enumerate() {
                    let (path, line) = (format!("{path}[{index}]"), self.items[*item].line);
                    self.flatten(&path, line, *item, depth + 1, properties)?;
                }
            }
            Content::Map(_) => {
                let mut fields = Vec::new();
                self.gather(path, position, depth, &mut HashSet::new(), &mut fields)?;
                fields.sort_by_key(|(_, line, value)| (*line, *value));
                for (key, line, value) in fields {
                    self.flatten(&join(path, key), line, value, depth + 1, properties)?;
                }
            }
        }
        Ok(())
    }

    /// Adds the fields whose keys are not `taken`: a map's own, then those that `<<` merges in.
    fn gather(
        &mut self,
        path: &str,
        position: usize,
        depth: usize,
        taken: &mut HashSet<&'a str>,
        fields: &mut Vec<Field<'a>>,
    ) -> Result<(), Fault> {
        let Item { line, content } = &self.items[position];
        self.visit(*line, depth, 0)?;
        let merged = match content {
            Content::Scalar(_) => return Err(Fault::at(*line, "`<<` needs keys and values")),
            Content::List(items) => items.clone(),
            Content::Map(items) => self.gather_own(path, items, taken, fields)?,
        };
        merged.into_iter().try_for_each(|map| self.gather(path, map, depth + 1, taken, fields))
    }

    /// Of two equal keys the later stands, as in the versions of Spring that allow them. Gives the
    /// values of `<<`.
    fn gather_own(
        &mut self,
        path: &str,
        items: &[usize],
        taken: &mut HashSet<&'a str>,
        fields: &mut Vec<Field<'a>>,
    ) -> Result<Vec<usize>, Fault> {
        let (mut merged, mut lines) = (Vec::new(), HashMap::new());
        for pair in items.rchunks_exact(2) {
            let Item { line, content: Content::Scalar(key) } = &self.items[pair[0]] else {
                return Err(Fault::at(self.items[pair[0]].line, "a key must be text"));
            };
            self.visit(*line, 0, path.len() + key.len())?;
            if key == "<<" {
                merged.push(pair[1]);
            } else if let Some(later) = lines.insert(key, *line) {
                let name = join(path, key);
                if is_ours(&name) {
                    let note =
                        format!("ignored all of {}: line {later} has it again", quoted(&name));
                    self.notes.push(Fault::at(*line, note));
                }
            } else if taken.insert(key) {
                fields.push((key, *line, pair[1]));
            }
        }
        Ok(merged)
    }
}

/// Brackets are Spring's way to quote a key, as in `"[Client#get(String)]"`.
fn join(path: &str, key: &str) -> String {
    let key = key.strip_prefix('[').and_then(|key| key.strip_suffix(']')).unwrap_or(key);
    if path.is_empty() { key.into() } else { format!("{path}.{key}") }
}
