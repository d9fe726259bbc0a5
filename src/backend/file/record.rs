//! The bytes of a queue file: a header with the name, then one block for each ticket.

use uuid::Uuid;

use crate::backend::Role;

/// It divides a page, so that a kill cannot tear the one write of a record. A free block is zeros.
pub(super) const BLOCK: usize = 256;

const MAGIC: [u8; 8] = *b"dmqueue1";

/// A ticket's place in a queue.
pub(super) struct Record {
    /// Where in the file it lies, in blocks. Free blocks are used again, so this is no order.
    pub block: usize,
    pub ticket: Uuid,
    pub client: Uuid,
    /// Drawn on arrival, so it is the order too.
    pub token: u64,
    /// Microseconds of the wall clock, or `None` while it waits.
    pub admitted_at: Option<u64>,
    pub role: Role,
    pub label: String,
}

impl Record {
    pub fn encode(&self) -> Vec<u8> {
        let mut block = Vec::with_capacity(BLOCK);
        block.extend(self.ticket.as_bytes());
        block.extend(self.client.as_bytes());
        block.extend(self.token.to_le_bytes());
        block.extend(self.admitted_at.map_or(0, |time| time.max(1)).to_le_bytes());
        put_text(&mut block, &self.role.to_string());
        put_text(&mut block, &self.label);
        block.resize(BLOCK, 0);
        block
    }

    fn decode(block: usize, mut bytes: &[u8]) -> Option<Self> {
        let bytes = &mut bytes;
        Some(Self {
            block,
            ticket: Uuid::from_bytes(take(bytes)?),
            client: Uuid::from_bytes(take(bytes)?),
            token: u64::from_le_bytes(take(bytes)?),
            admitted_at: Some(u64::from_le_bytes(take(bytes)?)).filter(|&time| time > 0),
            role: take_text(bytes)?.parse().ok()?,
            label: take_text(bytes)?.to_owned(),
        })
    }
}

/// Whole blocks, which fit in a page together with the first record.
pub(super) fn encode_header(name: &str) -> Vec<u8> {
    let mut header = MAGIC.to_vec();
    put_text(&mut header, name);
    header.resize(header.len().next_multiple_of(BLOCK), 0);
    header
}

#[derive(Default)]
pub(super) struct Contents {
    /// With its prefix. It is `None` until the header is written.
    pub name: Option<String>,
    /// In order of arrival.
    pub records: Vec<Record>,
    pub free_blocks: Vec<usize>,
    pub blocks: usize,
}

/// `None` says that this is no queue file.
pub(super) fn decode(file: &[u8]) -> Option<Contents> {
    // It is new, or a power cut has left it with a size but no data.
    if file.iter().all(|&byte| byte == 0) {
        return Some(Contents::default());
    }
    let (blocks, []) = file.as_chunks::<BLOCK>() else { return None };
    let mut rest = file.strip_prefix(&MAGIC)?;
    let name = Some(take_text(&mut rest)?.to_owned());
    let header_blocks = (file.len() - rest.len()).div_ceil(BLOCK);

    let mut contents = Contents { name, blocks: blocks.len(), ..Contents::default() };
    for (index, block) in blocks.iter().enumerate().skip(header_blocks) {
        if *block == [0; BLOCK] {
            contents.free_blocks.push(index);
        } else {
            contents.records.push(Record::decode(index, block)?);
        }
    }
    contents.records.sort_by_key(|record| record.token);
    Some(contents)
}

fn put_text(bytes: &mut Vec<u8>, text: &str) {
    bytes.extend((text.len() as u16).to_le_bytes());
    bytes.extend(text.as_bytes());
}

pub(super) fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

fn take_text<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    let length = u16::from_le_bytes(take(bytes)?);
    str::from_utf8(bytes.split_off(..usize::from(length))?).ok()
}
