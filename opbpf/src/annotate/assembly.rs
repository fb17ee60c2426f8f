//! Puts a function's own samples on instructions, from the profile's code or from a binary.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::binaries::Binaries;
use super::samples::Gathered;
use super::{Amount, Body, Function, Instruction, Place};
use crate::listing::Listing;
use crate::profile::Profile;
use crate::profile::format::{Frame, FrameKind};
use crate::symbols::Name;
use crate::units::FileOffset;

const NO_CODE: &str = "the profile has no code: it was recorded with --no-code or by an older \
                       opbpf, ended early, or has no hot code that could be read";
pub const OUTSIDE: &str = "they are outside the code that was kept, as in a Java method's stubs";
pub const UNDECODABLE: &str = "its code cannot be decoded";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// By the number of the profile's code.
    Kept(usize),
    /// By image, and the first address of the function.
    Binary(u32, u64),
}

/// One copy of a function's code.
struct Piece {
    /// One of those that were sampled in it.
    frame: u32,
    listing: Listing,
    /// By address.
    samples: BTreeMap<u64, Amount>,
}

pub fn add(
    all: &mut [Gathered],
    profile: &Profile,
    binaries: &mut Binaries<'_>,
    wants_whole: bool,
) {
    let mut pieces: Vec<Vec<Piece>> =
        all.iter_mut().map(|it| pieces(it, profile, binaries, wants_whole)).collect();
    // Each reading of an image's DWARF may take seconds, so all its functions share one.
    let mut unlined: BTreeMap<u32, Vec<(&mut Listing, Name)>> = BTreeMap::new();
    for piece in pieces.iter_mut().flatten() {
        let frame = profile.frame(piece.frame);
        if frame.kind() == FrameKind::Native && !piece.listing.has_lines() {
            let holder = profile.name(frame.places[0].function);
            unlined.entry(frame.image).or_default().push((&mut piece.listing, holder));
        }
    }
    for (image, listings) in unlined {
        binaries.add_lines_to(listings, profile, image);
    }
    for (Gathered { function, .. }, pieces) in all.iter_mut().zip(pieces) {
        for Piece { frame, listing, mut samples } in pieces {
            let (frame, instructions) =
                (profile.frame(frame), instructions(&listing, &mut samples));
            function.bodies.push(Body {
                holder: profile.function(frame.places[0].function).full_name().into(),
                compilation: frame.body.as_deref().cloned(),
                own: instructions.iter().map(|instruction| instruction.own).sum(),
                is_whole: listing.is_whole(),
                instructions,
            });
            samples.into_values().for_each(|amount| lack(function, OUTSIDE.into(), amount));
        }
        function.bodies.sort_by_key(|body| Reverse(body.own));
    }
}

fn lack(function: &mut Function, reason: String, amount: Amount) {
    *function.without_assembly.entry(reason).or_default() += amount;
}

fn pieces(
    Gathered { function, leaves, .. }: &mut Gathered,
    profile: &Profile,
    binaries: &mut Binaries<'_>,
    wants_whole: bool,
) -> Vec<Piece> {
    let mut by_origin: BTreeMap<Origin, (u32, BTreeMap<u64, Amount>)> = BTreeMap::new();
    for (&frame, &amount) in &*leaves {
        match locate(profile, binaries, frame) {
            Ok((origin, address)) => {
                let (_, samples) = by_origin.entry(origin).or_insert((frame, BTreeMap::new()));
                *samples.entry(address).or_default() += amount;
            }
            Err(reason) => lack(function, reason, amount),
        }
    }
    let mut pieces = Vec::new();
    for (frame, samples) in by_origin.into_values() {
        match listing(profile, binaries, frame, wants_whole) {
            Some(listing) => pieces.push(Piece { frame, listing, samples }),
            None => lack(function, UNDECODABLE.into(), samples.into_values().sum()),
        }
    }
    pieces
}

/// The code that holds a frame and its address there, or why that is not at hand.
pub fn locate(
    profile: &Profile,
    binaries: &mut Binaries<'_>,
    number: u32,
) -> Result<(Origin, u64), String> {
    let frame = profile.frame(number);
    match (frame.kind(), profile.code_of(number)) {
        (FrameKind::Native, Some((index, code))) => {
            Ok((Origin::Kept(index), code.address_of(frame.file_offset)))
        }
        (_, Some((index, _))) => Ok((Origin::Kept(index), frame.address)),
        (FrameKind::Native, None) => {
            let lacking =
                if profile.keeps_code() { "the profile did not keep its code" } else { NO_CODE };
            let symbols = (binaries.symbols(profile, frame.image))
                .map_err(|reason| format!("{lacking}; and {reason}"))?;
            let offset = FileOffset(frame.file_offset);
            let found = symbols.function_at(offset).zip(symbols.address_of(offset));
            let (function, address) = found.ok_or("its binary does not say where it starts")?;
            Ok((Origin::Binary(frame.image, function.start.0), address.0))
        }
        _ => Err(why_not_kept(profile, frame).into()),
    }
}

fn why_not_kept(profile: &Profile, frame: &Frame) -> &'static str {
    match (frame.kind(), frame.body.as_ref().map(|body| body.tier.as_str())) {
        (FrameKind::Kernel, _) => "a profile keeps none of the kernel's code",
        (_, None) => "it is not known what code that was",
        (_, Some("interpreted")) => "they were interpreted",
        (_, Some("stub")) => "a profile does not keep the JVM's stubs",
        _ if !profile.keeps_code() => NO_CODE,
        _ => "their code was not hot enough to be kept, or neither HotSpot nor a jitdump gave it",
    }
}

/// Of the code that holds a frame.
pub fn listing(
    profile: &Profile,
    binaries: &mut Binaries<'_>,
    number: u32,
    wants_whole: bool,
) -> Option<Listing> {
    let frame = profile.frame(number);
    let kept = profile.code_of(number).and_then(|(_, code)| profile.listing(code));
    let lacks_some = kept.as_ref().is_none_or(|kept| wants_whole && !kept.is_whole());
    let symbols = (frame.kind() == FrameKind::Native && lacks_some)
        .then(|| binaries.symbols(profile, frame.image).ok());
    let whole = symbols.flatten().and_then(|it| it.listing(FileOffset(frame.file_offset)));
    whole.map(|(listing, _)| listing).or(kept)
}

/// Takes from `samples` those that are at an instruction.
fn instructions(listing: &Listing, samples: &mut BTreeMap<u64, Amount>) -> Vec<Instruction> {
    let mut last: Arc<[Place]> = Arc::default();
    let annotate = |instruction: crate::listing::Instruction<'_>| {
        let place = |(function, line): &(Arc<crate::jit::Function>, u32)| Place {
            function: function.name.bare.clone(),
            file: function.source_file.clone(),
            line: *line,
        };
        let places: Vec<Place> = listing.places_at(instruction.address).iter().map(place).collect();
        if *last != *places {
            last = places.into();
        }
        let own = (instruction.address..instruction.end()).filter_map(|it| samples.remove(&it));
        Instruction {
            address: instruction.address,
            bytes: instruction.bytes.into(),
            text: listing.text(&instruction),
            target: instruction.target.and_then(|target| listing.targets.get(&target).cloned()),
            places: last.clone(),
            own: own.sum(),
        }
    };
    listing.instructions().map(annotate).collect()
}
