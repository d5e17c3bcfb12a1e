//! The one match on a step's kind.

/// Declares `StepKind`, and `for_kind!` to match on it, from one list. The list begins with a `$`,
/// which a macro cannot otherwise write into another.
macro_rules! kinds {
    ($d:tt $($(#[$only:meta])? $kind:ident = $number:literal in $file:ident,)*) => {
        /// The kinds of step. Their numbers are part of the shared layout.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum StepKind {
            $($(#[$only])? $kind = $number,)*
        }

        $($(#[$only])? pub(crate) use self::$file::$kind;)*

        impl StepKind {
            #[inline(always)]
            pub(crate) const fn from_number(number: u64) -> Option<Self> {
                match number {
                    $($(#[$only])? $number => Some(Self::$kind),)*
                    _ => None,
                }
            }
        }

        /// Evaluates an expression in which a name stands for the [`Rule`] of a kind.
        macro_rules! for_kind {
            ($d kind:expr, $d rule:ident => $d body:expr) => {
                match $d kind {
                    $($(#[$only])? $crate::engine::rules::StepKind::$kind => {
                        type $d rule = $crate::engine::rules::$kind;
                        $d body
                    })*
                }
            };
        }
    };
}
