//! Histogram bins and quantiles.

use resilience_core::histogram::{BINS, bin_of, bin_start_ns, quantile_ns};

use crate::support::*;

#[test]
fn bins_are_narrow_and_leave_no_gaps() {
    for bin in 0..BINS {
        let (start, end) = (bin_start_ns(bin), bin_start_ns(bin + 1));
        assert_eq!((bin_of(start), bin_of(end - 1)), (bin, bin));
        assert!(end - start <= (start / 8).max(1024));
    }
    assert_eq!((bin_start_ns(0), bin_start_ns(usize::MAX) / SECOND), (0, 137));
    assert_eq!(bin_of(u64::MAX), BINS - 1);
}

#[test]
fn quantiles_are_within_a_sixteenth_of_the_sorted_samples() {
    for mut random in (0..200).map(Random) {
        let count = random.magnitude(2000);
        let mut samples: Vec<_> =
            (0..count).map(|_| 8192 + random.magnitude(100 * SECOND)).collect();
        let mut counts = [0; BINS];
        samples.iter().for_each(|sample| counts[bin_of(*sample)] += 1);
        samples.sort();
        for permille in [0, 1, 500, 900, 990, 995, 1000] {
            let exact = samples[(count * permille).div_ceil(1000).max(1) as usize - 1];
            let estimate = quantile_ns(&counts, permille as u32 * 1_000_000).unwrap();
            assert!(estimate.abs_diff(exact) <= exact / 16, "{estimate}, not {exact}");
        }
    }
}

#[test]
fn no_samples_have_no_quantile_and_huge_counts_have_one() {
    assert_eq!(quantile_ns(&[0; BINS], 500_000_000), None);
    assert!(quantile_ns(&[u64::MAX; BINS], u32::MAX).is_some());
}
