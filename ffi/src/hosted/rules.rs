//! Rules built in code, and the arguments that name rules.
//!
//! A rule is spelt out as TOML and read back, so it has a file's keys, defaults and checks.

use std::path::Path;

use resilience::rules::{Format, RuleError, to_toml};
use resilience::{DEFAULT_SOURCE, RuleSet};

use super::engine::write_string;
use super::error::{Failure, rsl_error, rsl_string};
use crate::boundary::{Checked, array};
use crate::status::*;
use crate::values::rsl_text;

pub(super) unsafe fn read_source<'a>(source: rsl_text) -> Result<&'a str, Failure> {
    // SAFETY: the pointer contract.
    if source.length == 0 { Ok(DEFAULT_SOURCE) } else { unsafe { source.utf8("source's name") } }
}

pub(super) unsafe fn read_format(format: rsl_text) -> Result<Format, Failure> {
    // SAFETY: the pointer contract.
    match unsafe { format.utf8("format") }? {
        "" => Ok(Format::Auto),
        name => name.parse().map_err(Failure::invalid),
    }
}

pub(super) unsafe fn read_files(files: &[rsl_text]) -> Checked<Vec<&Path>> {
    // SAFETY: the pointer contract.
    files.iter().map(|file| unsafe { file.path() }).collect()
}

/// The type of a setting's value.
pub type rsl_value_kind = i32;
/// `text`: a name, a rate such as "100/s" or a duration such as "250ms".
pub const RSL_VALUE_TEXT: rsl_value_kind = 0;
/// `number`.
pub const RSL_VALUE_NUMBER: rsl_value_kind = 1;
/// True unless `number` is zero.
pub const RSL_VALUE_FLAG: rsl_value_kind = 2;
/// `items`: a list of names.
pub const RSL_VALUE_LIST: rsl_value_kind = 3;
/// `entries`: a table, as `overrides` is.
pub const RSL_VALUE_TABLE: rsl_value_kind = 4;

/// One key of a rule and its value, as in a rule file.
#[repr(C)]
pub struct rsl_setting {
    pub key: rsl_text,
    pub kind: rsl_value_kind,
    pub text: rsl_text,
    pub number: f64,
    pub items: *const rsl_text,
    pub entries: *const rsl_setting,
    /// How many `items` or `entries` there are.
    pub count: usize,
}

/// A rule built in code.
#[repr(C)]
pub struct rsl_rule {
    /// "limit", "bulkhead", "breaker", "timeout", "retry", "access", "system" or "throttle".
    pub kind: rsl_text,
    pub settings: *const rsl_setting,
    pub setting_count: usize,
}

/// A rule, its overrides, and one override.
const MAX_TABLE_DEPTH: u32 = 3;

unsafe fn quoted(text: rsl_text) -> Result<String, Failure> {
    let escape = |character: char| match character {
        '"' | '\\' | '\0'..='\x1f' | '\x7f' => format!("\\u{:04x}", u32::from(character)),
        plain => plain.to_string(),
    };
    // SAFETY: the pointer contract.
    let text = unsafe { text.utf8("text of a rule") }?;
    Ok(format!("\"{}\"", text.chars().map(escape).collect::<String>()))
}

unsafe fn assignments(
    settings: *const rsl_setting,
    count: usize,
    depth: u32,
) -> Result<Vec<String>, Failure> {
    if depth > MAX_TABLE_DEPTH {
        return Err(Failure::invalid("a rule's tables are nested too deeply"));
    }
    // SAFETY: the pointer contract.
    let assign = |setting: &rsl_setting| unsafe {
        let value = match setting.kind {
            RSL_VALUE_TEXT => quoted(setting.text)?,
            // TOML spells NaN in lower case.
            RSL_VALUE_NUMBER => setting.number.to_string().to_lowercase(),
            RSL_VALUE_FLAG => (setting.number != 0.0).to_string(),
            RSL_VALUE_LIST => {
                let items = array(setting.items, setting.count)?.iter().map(|item| quoted(*item));
                format!("[{}]", items.collect::<Result<Vec<_>, _>>()?.join(", "))
            }
            RSL_VALUE_TABLE => {
                let entries = assignments(setting.entries, setting.count, depth + 1)?;
                format!("{{ {} }}", entries.join(", "))
            }
            _ => return Err(RSL_ERROR_ENUM.into()),
        };
        Ok(format!("{} = {value}", quoted(setting.key)?))
    };
    // SAFETY: the pointer contract.
    unsafe { array(settings, count) }?.iter().map(assign).collect()
}

unsafe fn build(rule: &rsl_rule, position: usize) -> Result<RuleSet, Failure> {
    // SAFETY: the pointer contract.
    let (kind, lines) =
        unsafe { (quoted(rule.kind)?, assignments(rule.settings, rule.setting_count, 1)?) };
    RuleSet::parse(&format!("[[{kind}]]\n{}", lines.join("\n")), Format::Toml)
        .map_err(|error| RuleError::new(format!("rule {}", position + 1), None, error.cause).into())
}

/// Checks rules that were built in code, and writes them as TOML, ready to open or load.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_rules_build(
    rules: *const rsl_rule,
    rule_count: usize,
    toml: *mut rsl_string,
    error: *mut *mut rsl_error,
) -> rsl_status {
    // SAFETY: the pointer contract.
    unsafe {
        write_string(toml, error, || {
            let mut built = Vec::new();
            for (position, rule) in array(rules, rule_count)?.iter().enumerate() {
                built.extend_from_slice(build(rule, position)?.rules());
            }
            Ok(to_toml(RuleSet::new(built)?.rules()))
        })
    }
}
