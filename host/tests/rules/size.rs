//! The memory that large rules take, whether they are accepted or refused.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use resilience::rules::{self, Format, Rule, Target};
use resilience::{Engine, RuleSet};

const MIB: isize = 1 << 20;

thread_local! {
    /// The bytes that this thread holds, and the most that it has held.
    static HELD: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

fn count(bytes: isize) {
    let (now, most) = HELD.get();
    HELD.set((now + bytes, most.max(now + bytes)));
}

// SAFETY: it passes every request on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller's contract.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[track_caller]
fn within<T>(most_mib: isize, work: impl FnOnce() -> T) -> T {
    HELD.set((0, 0));
    let result = work();
    let mib = HELD.get().1 / MIB;
    assert!(mib <= most_mib, "it took {mib} MiB");
    result
}

#[test]
fn a_thousand_patterns_take_little_memory_and_each_finds_its_resources() {
    let rule = |n| Rule::bulkhead(Target::pattern(format!(r"\w{{1,64}}/{n}")), 0);
    let engine = within(48, || Engine::new(RuleSet::new((0..1000).map(rule)).unwrap()).unwrap());
    for (name, is_covered) in [("a/0", true), ("订单/999", true), ("€/7", false), ("a/1000", false)]
    {
        assert_eq!(engine.guard(name).unwrap().enter().is_err(), is_covered, "{name}");
    }
}

#[test]
fn patterns_that_are_too_large_together_are_refused_before_they_are_compiled() {
    let rules = vec![Rule::bulkhead(Target::pattern("(a{400}){400}"), 1); 100];
    let error = within(1, || rules::validate(&rules)).unwrap_err();
    assert!(error.cause.starts_with("rule 13 (bulkhead): `pattern` is past the"), "{error}");
}

#[test]
fn sixteen_mebibytes_of_tiny_values_are_refused_in_little_memory() {
    for (name, start, item, most_mib) in [
        ("a.toml", "limit = [", "1,", 1),
        ("a.toml", "limit = [", "{a=1},", 1),
        ("a.toml", "limit = [", "[[[1]]],", 1),
        ("a.toml", "", "a.a.a.a.a.a.a.a.a=1\n", 1),
        ("a.json", "[", "1,", 1),
        ("a.properties", "", "a\n", 128),
        ("a.yml", "a: [[", "1,", 1),
        ("a.yml", "a: [[", "\n a #", 1),
        ("a.yml", "a:\n", "- 1\n", 128),
    ] {
        let text = start.to_owned() + &item.repeat((16 * MIB as usize - start.len()) / item.len());
        let error = within(most_mib, || rules::parse(&text, name, Format::Auto)).unwrap_err();
        assert!(error.cause.starts_with("rule text is limited to"), "{item}: {error}");
    }
}

#[test]
fn aliases_and_placeholders_cannot_multiply() {
    let levels = |level: fn(usize) -> String| (1..30).map(level).collect::<String>();
    let aliases = levels(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1));
    let merges = levels(|n| format!("a{n}: &a{n} {{<<: [*a{0}, *a{0}, *a{0}]}}\n", n - 1));
    let placeholders = levels(|n| format!("a{n}: {}\n", format!("${{a{}}}", n - 1).repeat(3)));
    for (text, cause) in [
        (format!("a0: &a0 x\n{aliases}"), "aliases written out"),
        (format!("a0: &a0 {{}}\n{merges}"), "aliases written out"),
        (
            format!(
                "a0: {}\n{placeholders}hystrix.threadpool.a.coreSize: ${{a29}}",
                "1".repeat(999)
            ),
            "placeholder",
        ),
    ] {
        let error = within(128, || rules::parse(&text, "a.yml", Format::Auto)).unwrap_err();
        assert!(error.cause.contains(cause), "{error}");
    }
}

#[test]
fn rules_that_could_not_be_read_back_once_stored_are_refused() {
    let rules = vec![Rule::retry("a", 2).with_message("\x1b".repeat(1000)); 3000];
    let error = RuleSet::new(rules).unwrap_err();
    assert!(error.cause.starts_with("written out as TOML, rule text is limited to 16"), "{error}");
}

#[test]
fn notes_are_bounded() {
    let text = "hystrix.threadpool.default.coreSize=1\n".to_owned() + &"a=1\n".repeat(5000);
    let notes = rules::parse(&text, "x", Format::Auto).unwrap().notes;
    assert_eq!(notes[1000..], ["x: there are more than these 1000 notes"]);
}
