//! HotSpot's compressed numbers, UNSIGNED5, and the table of line numbers that is made of them.

pub struct Stream<'a> {
    bytes: &'a [u8],
    /// From JDK 20 on, no byte of a number is 0.
    excluded: u32,
}

impl<'a> Stream<'a> {
    pub fn new(bytes: &'a [u8], jdk_version: u32) -> Self {
        Self { bytes, excluded: (jdk_version >= 20).into() }
    }

    fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    /// Each byte weighs 64 times the one before. One below 192, or the fifth, is the last.
    pub fn number(&mut self) -> Option<u32> {
        let mut sum = 0_u32;
        for position in 0..5 {
            let byte = u32::from(self.byte()?);
            sum = sum.wrapping_add(byte.checked_sub(self.excluded)?.wrapping_shl(6 * position));
            if byte < 192 {
                break;
            }
        }
        Some(sum)
    }

    fn signed_number(&mut self) -> Option<i32> {
        self.number().map(|zigzag| (zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
    }

    /// The first bytecode index of each line with its number, ascending by index.
    pub fn lines(mut self) -> Vec<(u16, u16)> {
        let (mut index, mut line) = (0_i32, 0_i32);
        let next = || {
            let steps = match self.byte()? {
                0 => return None,
                0xff => (self.signed_number()?, self.signed_number()?),
                both => (i32::from(both >> 3), i32::from(both & 7)),
            };
            (index, line) = (index.wrapping_add(steps.0), line.wrapping_add(steps.1));
            Some((index as u16, line as u16))
        };
        let mut lines: Vec<(u16, u16)> = std::iter::from_fn(next).collect();
        lines.sort_by_key(|(index, _)| *index);
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::Stream;

    fn encode(mut number: u32, excluded: u32, bytes: &mut Vec<u8>) {
        let low = 192 - excluded;
        for _ in 0..4 {
            if number < low {
                break;
            }
            bytes.push((excluded + low + (number - low) % 64) as u8);
            number = (number - low) / 64;
        }
        bytes.push((excluded + number) as u8);
    }

    #[test]
    fn any_table_of_lines_comes_back_in_both_encodings() {
        let mut random = fastrand::Rng::with_seed(9);
        for (version, excluded) in [(17, 0), (21, 1)].repeat(100) {
            let (mut bytes, mut lines, mut last) = (Vec::new(), Vec::new(), (0, 0));
            for _ in 0..random.usize(..20) {
                let far = (random.u16(..).into(), random.u16(..).into());
                let next: (i32, i32) = if random.bool() || last.0.max(last.1) > 65_000 {
                    far
                } else {
                    (last.0 + random.i32(1..31), last.1 + random.i32(0..8))
                };
                match (next.0 - last.0, next.1 - last.1) {
                    (index @ 1..31, line @ 0..8) => bytes.push((index << 3 | line) as u8),
                    (index, line) => {
                        bytes.push(0xff);
                        [index, line]
                            .map(|it| (it << 1 ^ it >> 31) as u32)
                            .into_iter()
                            .for_each(|it| encode(it, excluded, &mut bytes));
                    }
                }
                lines.push((next.0 as u16, next.1 as u16));
                last = next;
            }
            let number = random.u32(..) >> random.u32(..32);
            let mut encoded = Vec::new();
            encode(number, excluded, &mut encoded);
            assert_eq!(Stream::new(&encoded, version).number(), Some(number));
            assert!(
                Stream::new(&bytes[..random.usize(..=bytes.len())], version).lines().len()
                    <= lines.len()
            );
            bytes.extend([0, 9, 9]);
            lines.sort_by_key(|(index, _)| *index);
            assert_eq!(Stream::new(&bytes, version).lines(), lines);
        }
    }
}
