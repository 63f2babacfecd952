//! Reads the running kernel's struct layouts from its BTF.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
};

use anyhow::{Context, Result, anyhow};
use btf_rs::{Backend, Btf, Type};
use memmap2::{Mmap, MmapOptions};
use monitor_common::layout::{Layout, Offsets, Registers};
use rustix::fs::{MemfdFlags, memfd_create};

use super::{fd_path, settings::Modules, type_index::TypeIndex};

pub const VMLINUX: &str = "/sys/kernel/btf/vmlinux";

/// `DCACHE_MOUNTED` for as long as it was a macro, which BTF does not record. 6.15 made it an enum and moved it.
const OLD_DENTRY_MOUNTED: u32 = 1 << 16;

pub struct Types {
    btf: Btf,
    index: TypeIndex,
}

/// The kernel's BTF, mapped into memory, since reading it takes a syscall for each page.
pub struct Source {
    file: File,
    pub bytes: Mmap,
}

impl Source {
    pub fn of_running_kernel() -> Result<Self> {
        let mut file = File::open(VMLINUX).with_context(|| {
            format!("can't read {VMLINUX}: sandwatch needs Linux 6.1 or later, built with CONFIG_DEBUG_INFO_BTF=y")
        })?;
        // SAFETY: nothing changes the kernel's file, or the copy once it is made.
        let map = |file: &File| unsafe { MmapOptions::new().map_copy_read_only(file) };
        if let Ok(bytes) = map(&file) {
            return Ok(Self { file, bytes });
        }
        // Before 6.16 only a copy can be mapped.
        let mut copy = File::from(memfd_create("btf", MemfdFlags::CLOEXEC)?);
        io::copy(&mut file, &mut copy)?;
        Ok(Self { bytes: map(&copy)?, file: copy })
    }
}

impl Types {
    pub fn parse(source: &Source) -> Result<Self> {
        let btf = Btf::from_file_with_backend(fd_path(&source.file), Backend::Mmap);
        let btf = btf.with_context(|| format!("can't parse {VMLINUX}"))?;
        let index =
            TypeIndex::of(&source.bytes).with_context(|| format!("can't index {VMLINUX}"))?;
        Ok(Self { btf, index })
    }

    fn named(&self, name: &str) -> Vec<Type> {
        let name_of = |kind: &Type| self.btf.resolve_name(kind.as_btf_type()?).ok();
        let alike =
            self.index.candidates(name).filter_map(|id| self.btf.resolve_type_by_id(id).ok());
        alike.filter(|kind| name_of(kind).is_some_and(|it| it == name)).collect()
    }

    pub fn has_type(&self, name: &str) -> bool {
        !self.named(name).is_empty()
    }

    pub fn has_tracepoint(&self, name: &str) -> bool {
        self.has_type(&format!("btf_trace_{name}"))
    }

    /// The offset and type of a member, looking through typedefs, qualifiers and anonymous members.
    fn member(&self, of: &Type, name: &str) -> Option<(u32, Type)> {
        let (Type::Struct(fields) | Type::Union(fields)) = of else {
            return self.member(&self.btf.resolve_chained_type(of.as_btf_type()?).ok()?, name);
        };
        fields.members.iter().find_map(|field| {
            let (offset, kind) =
                (field.bit_offset() / 8, self.btf.resolve_chained_type(field).ok()?);
            match self.btf.resolve_name(field).unwrap_or_default().as_str() {
                "" => self.member(&kind, name).map(|(inner, kind)| (offset + inner, kind)),
                found => (found == name).then_some((offset, kind)),
            }
        })
    }

    fn offset(&self, spellings: &[&str]) -> Result<u32> {
        let follow = |path: &&str| {
            let (outer, members) = path.split_once('.')?;
            let step = |(offset, kind): (u32, Type), name| {
                self.member(&kind, name).map(|(inner, kind)| (offset + inner, kind))
            };
            let mut structs =
                self.named(outer).into_iter().filter(|it| matches!(it, Type::Struct(_)));
            structs.find_map(|kind| Some(members.split('.').try_fold((0, kind), step)?.0))
        };
        let found = spellings.iter().find_map(follow);
        found.or(spellings.contains(&"?").then_some(0)).ok_or_else(|| {
            anyhow!(
                "this kernel has no `{}`: sandwatch needs Linux 6.1 or later, or is itself too old",
                spellings[0]
            )
        })
    }

    fn constant(&self, enumeration: &str, name: &str) -> Option<u32> {
        self.named(enumeration).iter().find_map(|kind| {
            let Type::Enum(values) = kind else { return None };
            let is_it = |value: &&btf_rs::EnumMember| {
                self.btf.resolve_name(*value).is_ok_and(|found| found == name)
            };
            values.members.iter().find(is_it).map(btf_rs::EnumMember::val)
        })
    }

    fn register(&self, name: &str) -> Result<u32> {
        self.offset(&[&format!("pt_regs.{name}")])
    }

    #[cfg(target_arch = "x86_64")]
    fn registers(&self) -> Result<Registers> {
        const TS_COMPAT: u32 = 2;
        let names = [["di", "si", "dx", "r10", "r8", "r9"], ["bx", "cx", "dx", "si", "di", "bp"]];
        let mut arguments = [[0; 8]; 2];
        for (offsets, names) in arguments.iter_mut().zip(names) {
            for (offset, name) in offsets.iter_mut().zip(names) {
                *offset = self.register(name)?;
            }
        }
        Ok(Registers { number: self.register("orig_ax")?, compat_mask: TS_COMPAT, arguments })
    }

    #[cfg(target_arch = "aarch64")]
    fn registers(&self) -> Result<Registers> {
        const TIF_32BIT: u32 = 1 << 22;
        let first = self.register("regs")?;
        let mut offsets = [0, 1, 2, 3, 4, 5, 6, 7].map(|index| first + 8 * index);
        // The result has overwritten x0.
        offsets[0] = self.register("orig_x0")?;
        Ok(Registers {
            number: self.register("syscallno")?,
            compat_mask: TIF_32BIT,
            arguments: [offsets; 2],
        })
    }

    pub fn layout(&self) -> Result<Layout> {
        let namespace = fs::metadata("/proc/self/ns/pid").context(
            "can't read /proc/self/ns/pid: mount a /proc in which this process is visible",
        )?;
        Ok(Layout {
            offsets: Offsets::resolve(|spellings| self.offset(spellings))?,
            registers: self.registers()?,
            dentry_mounted: self
                .constant("dentry_flags", "DCACHE_MOUNTED")
                .unwrap_or(OLD_DENTRY_MOUNTED),
            pid_namespace: namespace.ino().try_into()?,
            has_later_module: Modules::active().is_ok_and(|it| it.may_deny_after_bpf()).into(),
        })
    }
}
