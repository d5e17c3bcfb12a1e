//! The single words that a segment's writers share.

use resilience_core::Word;

macro_rules! control {
    ($($(#[$meta:meta])* $word:ident,)*) => {
        #[derive(Clone, Copy)]
        pub(crate) struct Control<'a> {
            $($(#[$meta])* pub(crate) $word: &'a Word,)*
        }

        impl<'a> Control<'a> {
            pub(super) const WORDS: usize = [$(stringify!($word)),*].len();

            pub(super) fn new(words: &'a [Word]) -> Option<Self> {
                let [$($word),*] = words.first_chunk()?;
                Some(Self { $($word),* })
            }
        }
    };
}

control! {
    /// The owner that is writing, and a count of the times that it was taken.
    lock,
    /// One more than the highest resource index ever used.
    resources_used,
    /// Where the search for a free resource index goes on.
    resource_cursor,
    /// The resources that exist, but for the catalogue.
    resource_count,
    /// A large table is not searched for idle resources again before this.
    reclaim_due_ns,
    /// Set while the index of names is being changed.
    index_is_dirty,
    /// Where the search for free blocks of the arena goes on.
    heap_cursor,
    /// The blocks that the last collection kept, and those given out since.
    heap_used,
    resources_refused,
    resources_reclaimed,
    failed_loads,
    /// The process that leases for the cluster limits.
    agent,
    /// This segment's name in its fleet. Zero until it has had an agent.
    host_id,
    /// The hosts at the last renewal of any lease, which a new cluster limit starts from.
    hosts,
}
