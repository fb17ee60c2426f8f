//! The shortcut for the frames that compilers make, which are nearly all.

use super::step::RBX_LOST;
use super::{RBP, RSP, Rule, Slot};
use crate::unwind::cursor::{Origin, within_call};
use crate::unwind::{Cursor, PackedRule};

/// Moves to the caller as [`super::step`] does. If that takes more than an offset from rsp or rbp and
/// the words that are `at_hand`, it changes nothing and returns `None`.
#[inline(always)]
pub fn plain_step(
    cursor: &mut Cursor,
    rule: PackedRule,
    _code_address_mask: impl Fn() -> u64,
    at_hand: impl Fn(u64) -> Option<u64>,
) -> Option<()> {
    let (base, offset_bytes, rbp, rbx) = Rule::unpack_offset(rule)?;
    let base = match base {
        RSP => cursor.sp,
        RBP => cursor.fp,
        _ => return None,
    };
    let cfa = base.wrapping_add_signed(offset_bytes.into());
    if cfa <= cursor.sp || cfa & 7 != 0 {
        return None;
    }
    let return_address = at_hand(cfa - 8)?;
    let rbx_at = match rbx {
        Slot::UNCHANGED => cursor.saved_at,
        slot => slot.address(cfa).unwrap_or(RBX_LOST),
    };
    if rbp != Slot::UNCHANGED {
        cursor.fp = at_hand(rbp.address(cfa)?)?;
    }
    (cursor.address, cursor.saved_at) = (within_call(return_address), rbx_at);
    (cursor.sp, cursor.origin) = (cfa, Origin::TABLE);
    Some(())
}
