//! The hints that change how a file is accessed.
#![forbid(unsafe_code)]

use bytemuck::{Pod, Zeroable};

use super::mode::Direction;

const BUFFER_SIZE: &str = "cb_buffer_size";
const AGGREGATORS: &str = "cb_nodes";
const BUFFERING: &str = "collective_buffering";
const PERMISSIONS: &str = "file_perm";
/// For reads and for writes.
const POLICIES: [&str; 2] = ["romio_cb_read", "romio_cb_write"];

/// Gives the value of a key in a call's info object.
pub type Info<'a> = &'a dyn Fn(&str) -> Option<String>;

/// When a collective call goes through aggregators.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Policy {
    Automatic,
    Always,
    Never,
}

impl Policy {
    /// In the order of their numbers.
    const ALL: [(Self, &str); 3] = [
        (Self::Automatic, "automatic"),
        (Self::Always, "enable"),
        (Self::Never, "disable"),
    ];
}

/// The hints in use. Every rank has those that rank 0 gave.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Hints {
    buffer_size: u32,
    aggregators: u32,
    policies: [u16; 2],
    permissions: u32,
}

impl Hints {
    pub(super) fn new(aggregators: usize) -> Self {
        Self {
            buffer_size: 4 << 20,
            aggregators: aggregators as u32,
            policies: [Policy::Automatic as u16; 2],
            permissions: 0o666,
        }
    }

    /// With the changes that `info` asks for, in a group of `ranks`. What makes no sense is ignored.
    pub(super) fn amended(mut self, info: Info, ranks: usize) -> Self {
        let number = |key, most: usize| {
            let number = info(key)?.trim().parse::<usize>().ok()?;
            (number > 0).then_some(number.min(most) as u32)
        };
        self.buffer_size = number(BUFFER_SIZE, 1 << 30).unwrap_or(self.buffer_size);
        self.aggregators = number(AGGREGATORS, ranks).unwrap_or(self.aggregators);
        let permissions = info(PERMISSIONS).and_then(|text| u32::from_str_radix(&text, 8).ok());
        self.permissions = permissions.unwrap_or(self.permissions);
        match info(BUFFERING).as_deref() {
            Some("true") => self.policies = [Policy::Automatic as u16; 2],
            Some("false") => self.policies = [Policy::Never as u16; 2],
            _ => {}
        }
        for (key, policy) in POLICIES.into_iter().zip(&mut self.policies) {
            let given = info(key).unwrap_or_default();
            let named = Policy::ALL
                .iter()
                .find(|it| given.eq_ignore_ascii_case(it.1));
            *policy = named.map_or(*policy, |it| it.0 as u16);
        }
        self
    }

    /// The keys and values of `MPI_File_get_info`.
    pub fn pairs(self) -> [(&'static str, String); 5] {
        let policy = |at: usize| Policy::ALL[usize::from(self.policies[at])].1.to_string();
        let buffers = self.policies != [Policy::Never as u16; 2];
        [
            (BUFFER_SIZE, self.buffer_size.to_string()),
            (AGGREGATORS, self.aggregators.to_string()),
            (BUFFERING, buffers.to_string()),
            (POLICIES[0], policy(0)),
            (POLICIES[1], policy(1)),
        ]
    }

    /// The most bytes of the file that a rank holds at a time.
    pub(super) fn buffer_size(self) -> usize {
        self.buffer_size as usize
    }

    pub(super) fn aggregators(self) -> usize {
        self.aggregators as usize
    }

    pub(super) fn policy(self, direction: Direction) -> Policy {
        Policy::ALL[usize::from(self.policies[direction as usize])].0
    }

    pub(super) fn permissions(self) -> u32 {
        self.permissions
    }
}
