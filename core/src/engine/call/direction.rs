//! Which way a call goes, and which rules it therefore skips.

use crate::arithmetic::Field;
use crate::engine::features::HOSTED;
use crate::engine::tables::arena::Step;

/// Which way a call goes. The numbers are part of the shared layout and of the C API.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Direction {
    /// To a dependency. Hystrix calls this a command.
    #[default]
    Outbound = 0,
    /// From outside, so that system rules apply.
    Inbound = 1,
    /// To a request's second or later resource. System rules have counted the request at its first.
    InboundAgain = 2,
    /// To a dependency that a framework guards unasked. It is outbound, but no command.
    Automatic = 3,
}

impl Direction {
    /// In the order of their numbers.
    pub const ALL: [Self; 4] = [Self::Outbound, Self::Inbound, Self::InboundAgain, Self::Automatic];

    /// The one whose number is in the lowest two bits.
    #[inline(always)]
    pub const fn from_bits(bits: u64) -> Self {
        match bits & 3 {
            0 => Self::Outbound,
            1 => Self::Inbound,
            2 => Self::InboundAgain,
            _ => Self::Automatic,
        }
    }

    /// Inbound or outbound.
    #[inline(always)]
    pub const fn inbound_if(is_inbound: bool) -> Self {
        if is_inbound { Self::Inbound } else { Self::Outbound }
    }
}

/// The calls that a rule applies to, by their direction. Each is within those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Audience {
    /// Every call.
    #[default]
    All = 0,
    /// All but the requests that a server receives.
    Outbound = 2,
    /// Only [`Direction::Outbound`].
    Commands = 3,
}

/// A step's [`Audience`], or [`Step::SYSTEM`], which no audience has the number of.
const AUDIENCE: Field = Field::new(Step::SYSTEM.trailing_zeros(), 2);

impl Step {
    /// The flags of a step that may not apply to a call.
    pub(crate) const SELECTIVE: u64 = Self::SELECTS | AUDIENCE.put(u64::MAX);

    /// The same step, for no more than these calls. It must not be a system rule's.
    pub const fn only_for(self, audience: Audience) -> Self {
        Self(self.0 | AUDIENCE.put(audience as u64))
    }

    /// Whether it is a system rule's, and so for inbound calls only.
    #[inline(always)]
    pub(crate) const fn is_system(self) -> bool {
        HOSTED && self.0 & AUDIENCE.put(u64::MAX) == Self::SYSTEM
    }

    #[inline(always)]
    pub(crate) const fn applies_to(self, direction: Direction) -> bool {
        self.directions() >> direction as u8 & 1 != 0
    }

    /// A bit for each direction that it applies to.
    #[inline(always)]
    pub(crate) const fn directions(self) -> u8 {
        const INBOUND: u8 = 1 << Direction::Inbound as u8;
        const COMMANDS: u8 = 1 << Direction::Outbound as u8;
        const OUTBOUND: u8 = COMMANDS | 1 << Direction::Automatic as u8;
        match if HOSTED { AUDIENCE.get(self.0) } else { 0 } {
            0 => 0b1111,
            1 => INBOUND,
            2 => OUTBOUND,
            _ => COMMANDS,
        }
    }
}
