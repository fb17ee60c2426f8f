//! Java frames as words of a chain. Their top three bits, 010 or 011, are those of no address.

const CODE: u64 = 0b0100 << 60;
const INTERPRETED: u64 = 0b0110 << 60;
const METHOD: u64 = 0b0111 << 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JavaFrame {
    /// At `offset` in the code cache. The id of a stub is 0.
    Code { compile_id: u32, offset: u32 },
    /// `method` is a [`super::MethodIdentity::digest`]. The next word is its [`Self::Method`].
    Interpreted { method: u64, bytecode_index: u16 },
    /// No frame: the address of the `Method` of the word before.
    Method { address: u64 },
}

impl JavaFrame {
    pub const COMPILE_ID_MASK: u32 = (1 << 29) - 1;
    pub(super) const DIGEST_BITS: u32 = 44;
    /// A method has at most 65,535 bytes of code, so none is at this index.
    pub const NO_BYTECODE: u16 = u16::MAX;

    #[inline(always)]
    pub const fn encode(self) -> u64 {
        match self {
            Self::Code { compile_id, offset } => {
                CODE | ((compile_id & Self::COMPILE_ID_MASK) as u64) << 32 | offset as u64
            }
            Self::Interpreted { method, bytecode_index } => {
                INTERPRETED | method << 16 | bytecode_index as u64
            }
            Self::Method { address } => METHOD | address & !(0xf << 60),
        }
    }

    /// `None` for an address.
    #[inline(always)]
    pub const fn decode(word: u64) -> Option<Self> {
        let payload = word & !(0xf << 60);
        Some(match word >> 60 {
            0b0100 | 0b0101 => Self::Code {
                compile_id: (word >> 32) as u32 & Self::COMPILE_ID_MASK,
                offset: word as u32,
            },
            0b0110 => Self::Interpreted { method: payload >> 16, bytecode_index: word as u16 },
            0b0111 => Self::Method { address: payload },
            _ => return None,
        })
    }

    /// The same for all frames of one compiled body, or of one interpreted method.
    #[inline(always)]
    pub const fn owner_of(word: u64) -> u64 {
        if word >> 61 == CODE >> 61 { word >> 32 } else { word >> 16 }
    }
}
