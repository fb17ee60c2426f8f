//! The prologues and epilogues that HotSpot generates for x86-64, for a frame that was sampled in
//! one. A caller's frame is always complete.

use super::code::Code;
use super::{R13, RBP, RBX, ReturnAt, Rule, Slot, interrupted_register};
use crate::unwind::cursor::MAX_NEAR_FRAME_BYTES;
use crate::unwind::{Cursor, PackedRule, Thread};

/// In which a caller passes the `Method` to the interpreter.
pub const METHOD_REGISTER: u8 = RBX;
/// In which the interpreter keeps its bytecode pointer.
pub const BYTECODE_REGISTER: u8 = R13;

const NO_FRAME: PackedRule = Rule::NO_FRAME.pack();
const RBP_PUSHED: PackedRule = Rule::whole_frame(16).pack();

/// The entry barrier of JDK 20 and later stands between the frame's allocation and the point that
/// the JVM calls complete, and is no longer than this.
const MAX_BARRIER_BYTES: i64 = 24;

/// In a compiled method, past its entry and `until_complete` bytes before its frame is complete.
#[inline(never)]
pub fn in_method(
    thread: &mut impl Thread,
    cursor: &Cursor,
    frame_bytes: i32,
    until_complete: i64,
) -> PackedRule {
    let address = cursor.address;
    let (before, code) = (|| Code::at(thread, address.wrapping_sub(8)), Code::at(thread, address));
    if until_complete > 0 {
        return in_prologue(before(), code, frame_bytes, until_complete);
    }
    // `pop %rbp`, and after it a jump that rethrows an exception
    if code.starts_with([0x5d]) {
        RBP_PUSHED
    } else if (code.starts_with([0xe9]) && before().skip(7).starts_with([0x5d]))
        || is_returning(thread, address, code)
    {
        NO_FRAME
    } else {
        in_body(thread, cursor.sp, frame_bytes)
    }
}

/// Some intrinsics push a word or two for a while. Then the return address is not where the frame's
/// size puts it, and what is there instead is no address in the code cache.
#[inline(never)]
fn in_body(thread: &mut impl Thread, sp: u64, frame_bytes: i32) -> PackedRule {
    let mut ends_in_return_address = |bytes: i32| {
        let word = thread.stack_word(sp.wrapping_add_signed(bytes.into()).wrapping_sub(8) & !7);
        word.unwrap_or(0).wrapping_sub(thread.jvm().code_cache)
            < thread.jvm().code_cache_bytes.into()
    };
    let pushed_bytes =
        [0, 8, 16].into_iter().find(|more| ends_in_return_address(frame_bytes.wrapping_add(*more)));
    Rule::whole_frame(frame_bytes.wrapping_add(pushed_bytes.unwrap_or(0))).pack()
}

/// A prologue is a probe of the stack, `push %rbp`, perhaps `mov %rsp, %rbp`, and `sub $N, %rsp`.
/// Without the probe, C2 writes `sub $N, %rsp; mov %rbp, N-8(%rsp)`.
#[inline(always)]
fn in_prologue(before: Code, code: Code, frame_bytes: i32, until_complete: i64) -> PackedRule {
    let allocates = code.starts_with([0x48, 0x83, 0xec]) || code.starts_with([0x48, 0x81, 0xec]);
    let follows_push = before.skip(7).starts_with([0x55]) || before.skip(5).sets_frame_pointer();
    if code.sets_frame_pointer() || (allocates && follows_push) {
        RBP_PUSHED
    } else if allocates || code.starts_with([0x55]) || code.starts_with([0x89, 0x84, 0x24]) {
        NO_FRAME
    } else if code.starts_with([0x48, 0x89, 0x6c, 0x24])
        || code.starts_with([0x48, 0x89, 0xac, 0x24])
    {
        Rule::pushed(frame_bytes / 8 - 1, Slot::UNCHANGED).pack()
    } else if until_complete <= MAX_BARRIER_BYTES {
        Rule::whole_frame(frame_bytes).pack()
    } else {
        NO_FRAME
    }
}

/// Whether only checks stand between `address` and a `ret`. There are three instructions at most.
#[inline(always)]
fn is_returning(thread: &impl Thread, mut address: u64, mut code: Code) -> bool {
    for _ in 0..3 {
        if code.starts_with([0xc3]) {
            return true;
        }
        let bytes = check_bytes(code);
        if bytes == 0 {
            return false;
        }
        address = address.wrapping_add(bytes);
        code = Code::at(thread, address);
    }
    false
}

/// The length of an instruction of the checks that follow a frame's removal, or 0.
#[inline(never)]
fn check_bytes(code: Code) -> u64 {
    match code.0.to_le_bytes() {
        // The safepoint poll of JDK 8: `test %eax, PAGE(%rip)`, or `mov $PAGE, %r10` and a test.
        [0x85, 0x05, ..] => 6,
        [0x49, 0xba, ..] => 10,
        [0x41, 0x85, 0x02, ..] => 3,
        // Of JDK 11: `mov N(%r15), %r10` and that test. Of 17 and later: `cmp N(%r15), %rsp; ja`.
        [0x4d, 0x8b, 0x97, ..] | [0x49, 0x3b, 0xa7, ..] => 7,
        [0x4d, 0x8b, 0x57, ..] | [0x49, 0x3b, 0x67, ..] => 4,
        [0x0f, 0x87 | 0x85, ..] => 6,
        // A native wrapper's test for an exception: `cmpq $0, 8(%r15); jne`.
        [0x49, 0x83, 0x7f, ..] => 5,
        [0x49, 0x81, 0x7f, ..] => 8,
        _ => 0,
    }
}

/// In a stub whose frame has `frame_bytes` here, or 0 if that is not known.
#[inline(never)]
pub fn in_stub(
    thread: &mut impl Thread,
    cursor: &Cursor,
    frame_bytes: i32,
    _blob: u64,
) -> PackedRule {
    match Code::at(thread, cursor.address).at_frame_edge() {
        Some(rule) => rule.pack(),
        None if frame_bytes > 0 => Rule::whole_frame(frame_bytes).pack(),
        None if cursor.has_frame_pointer_within(MAX_NEAR_FRAME_BYTES) => Rule::FramePointer.pack(),
        None => NO_FRAME,
    }
}

/// In a compiled method that has called out.
#[inline(always)]
pub fn in_calling_method(_: &impl Thread, _: &Cursor, frame_bytes: i32) -> PackedRule {
    Rule::whole_frame(frame_bytes).pack()
}

/// In a stub that has called out, and whose frame has `frame_bytes`, or 0 if it does not say.
#[inline(always)]
pub fn in_calling_stub(thread: &mut impl Thread, cursor: &Cursor, frame_bytes: i32) -> PackedRule {
    if frame_bytes > 0 {
        return Rule::whole_frame(frame_bytes).pack();
    }
    // The stub of the entry barrier pushes -1 before it saves rbp.
    match thread.distant_word(cursor.fp.wrapping_add(8)) {
        Some(u64::MAX) => {
            Rule::Offset { base: RBP, offset_bytes: 24, rbp: Slot::AT_RBP, rbx: Slot::LOST }
        }
        _ => Rule::FramePointer,
    }
    .pack()
}

/// In an adapter between compiled and interpreted code, which moves the return address to make
/// room for arguments. On the way into the interpreter, r13 soon holds the caller's stack pointer.
/// On the way out, the caller's frame is found by rbp, whatever the stack pointer is.
#[inline(always)]
pub fn in_adapter(thread: &mut impl Thread, cursor: &Cursor) -> PackedRule {
    if interrupted_register(cursor, R13, thread).wrapping_sub(cursor.sp) <= MAX_NEAR_FRAME_BYTES {
        Rule::Handover { sp: R13, return_at: ReturnAt::Top, enters_method: false }.pack()
    } else {
        NO_FRAME
    }
}
