//! What only Windows does.

use std::ffi::c_void;
use std::fs;

use resilience::{Call, Capacities, Engine, Options, remove_segment};
use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_FREE, MEMORY_BASIC_INFORMATION, VirtualQuery,
};

use crate::files::ONE_CALL;
use crate::process::*;
use crate::support::*;

/// The MiB of this process's address space that are in use, and those that are committed.
fn address_space_mib() -> [usize; 2] {
    let (mut at, mut bytes, mut region) = (0, [0; 2], MEMORY_BASIC_INFORMATION::default());
    // SAFETY: any address may be asked about, and `region` is a valid place for the answer.
    while unsafe { VirtualQuery(at as *const c_void, &raw mut region, size_of_val(&region)) } != 0 {
        bytes[0] += if region.State == MEM_FREE { 0 } else { region.RegionSize };
        bytes[1] += if region.State == MEM_COMMIT { region.RegionSize } else { 0 };
        at += region.RegionSize;
    }
    bytes.map(|bytes| bytes >> 20)
}

#[test]
fn a_private_engine_only_reserves_what_it_has_not_grown_into() {
    let alone = |_: &Place| {
        let [used, committed] = address_space_mib();
        let engine = Engine::new(rules("[[limit]]; resource='a'; rate='1/h'; per='key'")).unwrap();
        let [used_after, committed_after] = address_space_mib();
        assert!(used_after > used + 100 && committed_after <= committed + 6);
        let a = engine.guard("a").unwrap();
        assert!((0..200_000_u64).all(|key| passes_with(&a, Call::new().key(key), 2) == 1));
        assert!(address_space_mib()[1] > committed_after);
    };
    Place::new().spawn(alone).succeeds();
}

#[test]
fn what_windows_lacks_is_a_clear_error() {
    assert_says(
        Engine::new(rules("[system]; max_cpu=0.9; max_load=4.0")),
        "`max_load` needs a load",
    );
    assert_says(Place::new().options().group(7).open(), "no `group` option");
    assert_says(Options::new().shared("shop:web").open(), "a name cannot have");
    for name in ["shop.", "shop "] {
        assert_says(Options::new().shared(name).open(), "a name cannot end in");
    }
}

#[test]
fn an_error_gives_a_path_as_it_was_typed() {
    let path = Place::new().at(r"no such folder\règles");
    assert_says(Options::new().shared(&path).open(), path.to_str().unwrap());
}

#[test]
fn a_successor_whose_maker_was_killed_between_the_two_renames_takes_the_name() {
    let place = Place::new();
    assert!(place.open(ONE_CALL).1.allow());
    fs::rename(place.path(), place.at("segment.next")).unwrap();
    assert!(!place.open(ONE_CALL).1.allow());
}

#[test]
fn a_removed_segment_frees_its_name_while_a_reader_has_it_and_leaves_no_file() {
    let place = Place::new();
    assert!(place.open(ONE_CALL).1.allow());
    let reader = place.options().read_only().open().unwrap();
    remove_segment(place.options()).unwrap();
    assert!(reader.is_segment_deleted() && place.open(ONE_CALL).1.allow());
    drop((reader, place.options().capacities(Capacities { keys: 999, ..SMALL }).open().unwrap()));
    remove_segment(place.options()).unwrap();
    assert_eq!(fs::read_dir(place.at("")).unwrap().count(), 0);
}

#[test]
fn a_segment_from_an_earlier_boot_starts_afresh() {
    let place = Place::new();
    assert!(place.open(ONE_CALL).1.allow());
    // The header's third word is the boot id, and its sixteenth is a checksum of those before it.
    let bytes = fs::read(place.path()).unwrap();
    let mut words: [u64; 16] =
        std::array::from_fn(|at| u64::from_ne_bytes(bytes.as_chunks().0[at]));
    assert_ne!(std::mem::replace(&mut words[2], 1), 0);
    let mix = |sum: u64, word: &u64| (sum.rotate_left(29) ^ word).wrapping_mul(0x0100_0000_01b3);
    words[15] = words[..15].iter().fold(words[0], mix);
    let file = fs::File::options().write(true).open(place.path()).unwrap();
    overwrite(&file, 0, words.map(u64::to_ne_bytes).as_flattened());
    assert_eq!(passes(&place.open(ONE_CALL).1, 9), 1);
}
