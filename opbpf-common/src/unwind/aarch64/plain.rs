//! The shortcut for the frames that compilers make, which are nearly all.

use super::{FP, Rule, SP};
use crate::unwind::cursor::{Origin, within_call};
use crate::unwind::{Cursor, PackedRule};

/// Moves to the caller as [`super::step`] does. If that takes more than an offset from sp or x29 and
/// the words that are `at_hand`, it changes nothing and returns `None`.
#[inline(always)]
pub fn plain_step(
    cursor: &mut Cursor,
    rule: PackedRule,
    code_address_mask: impl Fn() -> u64,
    at_hand: impl Fn(u64) -> Option<u64>,
) -> Option<()> {
    let Rule::Offset { base, offset_bytes, fp, lr } = Rule::unpack(rule) else { return None };
    let base = match base {
        SP if cursor.origin != Origin::FRAME_POINTER => cursor.sp,
        FP => cursor.fp,
        _ => return None,
    };
    let cfa = base.wrapping_add(offset_bytes.into());
    if cfa <= cursor.sp || cfa & 7 != 0 || !fp.is_record_with(lr, offset_bytes) {
        return None;
    }
    let record = cfa.wrapping_sub(fp.bytes_below_cfa(offset_bytes));
    let (fp, return_address) = (at_hand(record)?, at_hand(record.wrapping_add(8))?);
    // 0 may be the end of the chain.
    let return_address = Some(return_address & code_address_mask()).filter(|it| *it != 0)?;
    (cursor.address, cursor.fp) = (within_call(return_address), fp);
    (cursor.sp, cursor.origin) = (cfa, Origin::TABLE);
    Some(())
}
