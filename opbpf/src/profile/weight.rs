//! What a record will take in memory, found before it is decoded. Two bytes of protobuf can stand
//! for a message of hundreds, and zstd shrinks a run of those to nearly nothing.

use prost::encoding::decode_varint;

const MESSAGE_BYTES: u64 = 256;
const TEXT_BYTES: u64 = 32;
/// In a list, a number takes at least one byte.
const NUMBER_BYTES: u64 = 24;
/// Of a record that is all empty messages.
pub const MOST_PER_BYTE: u64 = MESSAGE_BYTES / 2;

/// The fields of a message in `format.rs` that are no text and no single number, by their tags.
struct Shape {
    messages: &'static [(u64, Shape)],
    lists: &'static [u64],
}

const FLAT: Shape = Shape { messages: &[], lists: &[] };
const BATCH: Shape = Shape { messages: &[(8, FLAT), (9, FLAT)], lists: &[10, 11, 12, 13] };
const RECORD: Shape = Shape {
    messages: &[
        (1, Shape { messages: &[(9, FLAT)], lists: &[8] }),
        (3, FLAT),
        (4, FLAT),
        (6, Shape { messages: &[(5, FLAT)], lists: &[] }),
        (9, FLAT),
        (10, FLAT),
        (11, Shape { messages: &[(2, FLAT)], lists: &[] }),
        (12, Shape { messages: &[(3, BATCH)], lists: &[] }),
        (15, FLAT),
        (16, Shape { messages: &[(5, FLAT), (7, FLAT), (10, FLAT)], lists: &[1, 6, 8, 9] }),
    ],
    lists: &[7, 8],
};

/// `None` if it is no protobuf. It stops counting once it is past `most`.
pub fn of_record(encoded: &[u8], most: u64) -> Option<u64> {
    weigh(encoded, &RECORD, most)
}

fn weigh(mut rest: &[u8], shape: &Shape, most: u64) -> Option<u64> {
    let mut weight = 0;
    while !rest.is_empty() && weight <= most {
        let key = decode_varint(&mut rest).ok()?;
        let (tag, wire_type) = (key >> 3, key & 7);
        weight += match wire_type {
            0 => decode_varint(&mut rest).ok().map(|_| NUMBER_BYTES)?,
            1 => rest.split_off(..8).map(|_| NUMBER_BYTES)?,
            5 => rest.split_off(..4).map(|_| NUMBER_BYTES)?,
            2 => {
                let bytes = decode_varint(&mut rest).ok()?;
                let field = rest.split_off(..usize::try_from(bytes).ok()?)?;
                match shape.messages.iter().find(|it| it.0 == tag) {
                    Some((_, inner)) => MESSAGE_BYTES + weigh(field, inner, most - weight)?,
                    None if shape.lists.contains(&tag) => NUMBER_BYTES * bytes,
                    None => TEXT_BYTES + bytes,
                }
            }
            _ => return None,
        };
    }
    Some(weight)
}
