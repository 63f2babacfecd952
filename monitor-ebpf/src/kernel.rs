//! Safe forms of the helpers that the programs share.

use core::{arch::asm, ffi::c_void, mem::MaybeUninit, ptr};

use aya_ebpf::helpers::generated as helper;
use bytemuck::Pod;
use monitor_common::layout::Layout;

#[unsafe(no_mangle)]
pub static LAYOUT: Layout = Layout::UNSET;

/// Reads a global that the loader overrides, which the compiler would otherwise fold to its initialiser.
#[inline(always)]
pub fn loaded<T: Copy>(global: &T) -> T {
    // SAFETY: a reference is valid to read.
    unsafe { ptr::read_volatile(global) }
}

/// Writes one word of a hook's context, which the compiler would otherwise merge with its neighbours.
#[inline(always)]
pub fn store(field: &mut u32, value: u32) {
    // SAFETY: a reference is valid to write.
    unsafe { ptr::write_volatile(field, value) }
}

/// The address of a member: `at!(task, task_mm)`.
macro_rules! at {
    ($base:expr, $member:ident) => {
        $base.wrapping_add(u64::from($crate::kernel::loaded(
            &$crate::kernel::LAYOUT.offsets.$member,
        )))
    };
}

/// The value of a member, a pointer unless a type is given: `get!(task, task_tgid as u32)`.
macro_rules! get {
    ($base:expr, $member:ident) => {
        $crate::kernel::get!($base, $member as u64)
    };
    ($base:expr, $member:ident as $type:ty) => {
        $crate::kernel::read::<$type>($crate::kernel::at!($base, $member))
    };
}

/// Declares a function that calls a method, and that the verifier checks once, on its own.
///
/// Any other function is checked again for every path that reaches it, which for nested loops exceeds the
/// verifier's limits on 6.1 and 6.12. The receiver must hold no pointers.
macro_rules! verified_once {
    ($visibility:vis $name:ident = $receiver:ident::$method:ident($($argument:ident: $type:ty),*)) => {
        #[unsafe(no_mangle)]
        #[inline(never)]
        $visibility extern "C" fn $name(receiver: *mut $receiver, $($argument: $type),*) -> u32 {
            // SAFETY: callers pass a reference. The verifier does not know that, and wants the null check.
            if let Some(receiver) = unsafe { receiver.as_mut() } {
                receiver.$method($($argument),*);
            }
            0
        }
    };
}
pub(crate) use {at, get, verified_once};

/// Kernel memory; zero if it can't be read.
#[inline(always)]
pub fn read<T: Pod>(address: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper fills all of `value`, with zeros if it fails.
    unsafe {
        helper::bpf_probe_read_kernel(
            value.as_mut_ptr().cast(),
            size_of::<T>() as u32,
            address as *const c_void,
        );
        value.assume_init()
    }
}

/// The current process's memory; zero if it can't be read.
#[inline(always)]
pub fn read_user<T: Pod>(address: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper fills all of `value`, with zeros if it fails.
    unsafe {
        helper::bpf_probe_read_user(
            value.as_mut_ptr().cast(),
            size_of::<T>() as u32,
            address as *const c_void,
        );
        value.assume_init()
    }
}

/// A pointer as a number that arithmetic is allowed on. The verifier follows a pointer through a cast, but
/// not through a helper.
#[inline(always)]
pub fn address_of<T>(pointer: *const T) -> u64 {
    read((&raw const pointer) as u64)
}

/// `value & MASK`, done where the verifier sees it even if the compiler knows it to be needless.
#[inline(always)]
pub fn masked<const MASK: usize>(mut value: usize) -> usize {
    // SAFETY: one instruction on one register, which makes the hint true.
    unsafe {
        asm!("{0} &= {1}", inout(reg) value, const MASK, options(pure, nomem, nostack));
        core::hint::assert_unchecked(value <= MASK);
    }
    value
}

/// Where a copy comes from.
#[derive(Clone, Copy)]
pub enum Source {
    Kernel(u64),
    User(u64),
}

/// Copies `len & LEN` bytes to `to[at & AT..]`, and tells whether they could be read.
#[inline(always)]
pub fn copy<const AT: usize, const LEN: usize, const N: usize>(
    to: &mut [u8; N],
    at: usize,
    len: usize,
    from: Source,
) -> bool {
    const { assert!(AT + LEN <= N) }
    // SAFETY: the masks keep the copy inside `to`.
    unsafe {
        let (to, len) = (to.as_mut_ptr().add(masked::<AT>(at)).cast(), masked::<LEN>(len) as u32);
        0 == match from {
            Source::Kernel(address) => {
                helper::bpf_probe_read_kernel(to, len, address as *const c_void)
            }
            Source::User(address) => helper::bpf_probe_read_user(to, len, address as *const c_void),
        }
    }
}

/// Copies a C string of under `LEN` bytes to `to[AT..]`, and gives its length.
#[inline(always)]
pub fn copy_string<const AT: usize, const LEN: usize, const N: usize>(
    to: &mut [u8; N],
    from: Source,
) -> Option<u32> {
    const { assert!(AT + LEN <= N) }
    // SAFETY: the assertion keeps the copy inside `to`.
    let copied = unsafe {
        let to = to.as_mut_ptr().add(AT).cast();
        match from {
            Source::Kernel(address) => {
                helper::bpf_probe_read_kernel_str(to, LEN as u32, address as *const c_void)
            }
            Source::User(address) => {
                helper::bpf_probe_read_user_str(to, LEN as u32, address as *const c_void)
            }
        }
    };
    (copied > 0).then(|| copied as u32 - 1)
}

/// Runs `body` until it returns false, `limit` times at most. `state` must be in a map.
#[inline(always)]
pub fn repeat<T, F: Fn(&mut T, u32) -> bool>(limit: u32, state: &mut T, body: F) {
    extern "C" fn round<T, F: Fn(&mut T, u32) -> bool>(
        index: u32,
        context: &mut (&mut T, F),
    ) -> u64 {
        // The verifier insists on seeing that the result is 0 or 1.
        masked::<1>(usize::from(!(context.1)(context.0, index))) as u64
    }
    let mut context = (state, body);
    // SAFETY: the helper passes `context` to `round`, and keeps neither.
    unsafe { helper::bpf_loop(limit, round::<T, F> as *mut c_void, (&raw mut context).cast(), 0) };
}

/// Whether `text` starts with `expected`, compared by overlapping words. A byte at a time would compile to a
/// branch each, and the verifier would follow every combination.
#[inline(always)]
pub fn starts_with<const N: usize>(text: &[u8], expected: [u8; N]) -> bool {
    let word = |bytes: &[u8], at: usize| {
        let bytes = &bytes[at.min(N - 4)..][..4];
        // SAFETY: the slice has four bytes.
        unsafe { bytes.as_ptr().cast::<u32>().read_unaligned() }
    };
    (0..N.div_ceil(4)).all(|index| word(text, 4 * index) == word(&expected, 4 * index))
}

/// Four words at any alignment. The compiler would move single bytes.
#[inline(always)]
pub fn load_block(bytes: &[u8]) -> [u64; 4] {
    core::array::from_fn(|index| {
        let address = bytes[8 * index..][..8].as_ptr();
        let word: u64;
        // SAFETY: the slice has eight bytes, and both architectures take any alignment.
        unsafe {
            asm!("{0} = *(u64 *)({1} + 0)", out(reg) word, in(reg) address, options(readonly, nostack));
        }
        word
    })
}

#[inline(always)]
pub fn store_block(bytes: &mut [u8], words: [u64; 4]) {
    for (index, word) in words.into_iter().enumerate() {
        let address = bytes[8 * index..][..8].as_mut_ptr();
        // SAFETY: as above.
        unsafe { asm!("*(u64 *)({1} + 0) = {0}", in(reg) word, in(reg) address, options(nostack)) };
    }
}

/// Zeroes a record. The compiler would call a `memset` that loops over single bytes.
#[inline(always)]
pub fn clear<T: Pod>(record: &mut T) {
    const { assert!(align_of::<T>() == 8) }
    for word in 0..size_of::<T>() / 8 {
        // SAFETY: the word is inside the record, whose fields are all integers.
        unsafe { ptr::from_mut(record).cast::<u64>().add(word).write_volatile(0) };
    }
}

/// Copies a struct. The compiler would call a `memcpy` that loops over single bytes.
#[inline(always)]
pub fn copy_words<T: Copy>(to: &mut T, from: &T) {
    const { assert!(align_of::<T>() == 8) }
    let to = ptr::from_mut(to).cast::<MaybeUninit<u64>>();
    for word in 0..size_of::<T>() / 8 {
        // SAFETY: the word is inside both, and may hold padding.
        unsafe {
            let value = ptr::from_ref(from).cast::<MaybeUninit<u64>>().add(word).read_volatile();
            to.add(word).write_volatile(value);
        }
    }
}

/// Adds one to a counter that other CPUs share.
#[inline(always)]
pub fn increment(counter: &mut u64) {
    add(counter, 1);
}

#[inline(always)]
pub fn add(counter: &mut u64, amount: u64) {
    // SAFETY: a reference is valid to write. Rust's atomics have no add on this target.
    unsafe {
        asm!("lock *(u64 *)({0} + 0) += {1}", in(reg) ptr::from_mut(counter), in(reg) amount, options(nostack));
    }
}

#[inline(always)]
pub fn atomic_or(place: &mut u32, bits: u32) {
    // SAFETY: a reference is valid to write. Rust's atomics have no `or` on this target.
    unsafe {
        asm!("lock *(u32 *)({} + 0) |= {}", in(reg) ptr::from_mut(place), in(wreg) bits, options(nostack));
    }
}

/// Gives the word's old value, in one step that nothing can come between.
#[inline(always)]
pub fn exchange(word: &mut u64, mut value: u64) -> u64 {
    // SAFETY: a reference is valid to write. Rust's atomics have no swap on this target.
    unsafe {
        asm!("{1} = xchg_64({0} + 0, {1})", in(reg) ptr::from_mut(word), inout(reg) value, options(nostack));
    }
    value
}

/// What a map lookup found.
#[inline(always)]
pub fn entry<T>(found: Option<*mut T>) -> Option<&'static mut T> {
    // SAFETY: a map's memory stays valid while a program runs, even if the entry is deleted meanwhile.
    found.map(|pointer| unsafe { &mut *pointer })
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: takes no arguments.
    unsafe { helper::bpf_ktime_get_boot_ns() }
}

#[inline(always)]
pub fn current_task() -> u64 {
    // SAFETY: takes no arguments.
    unsafe { helper::bpf_get_current_task() }
}

/// The current process's `struct file` for a descriptor, or 0.
#[inline(always)]
pub fn open_file(descriptor: u32) -> u64 {
    let offsets = &LAYOUT.offsets;
    let files = Typed::current_task().pointer(&offsets.task_files);
    match files.and_then(|files| files.pointer(&offsets.files_table)) {
        Some(table) if descriptor < table.word(&offsets.table_size) => {
            read(get!(table.address(), table_files) + 8 * u64::from(descriptor))
        }
        _ => 0,
    }
}

/// A kernel struct whose type the verifier knows. Its members are read with no helper call, and the verifier checks
/// each offset against that type.
#[derive(Clone, Copy)]
pub struct Typed(pub *const u8);

impl Typed {
    #[inline(always)]
    pub fn current_task() -> Self {
        // SAFETY: takes no arguments.
        Self(unsafe { helper::bpf_get_current_task_btf() }.cast())
    }

    #[inline(always)]
    fn member<T>(self, offset: &u32) -> T {
        // SAFETY: the verifier refuses a read that is not of a member, and one that faults gives zero.
        unsafe { self.0.add(loaded(offset) as usize).cast::<T>().read() }
    }

    #[inline(always)]
    #[expect(clippy::trivially_copy_pass_by_ref, reason = "it is read as the loader left it")]
    pub fn word(self, offset: &u32) -> u32 {
        self.member(offset)
    }

    /// A member that points to a struct.
    #[inline(always)]
    pub fn pointer(self, offset: &u32) -> Option<Self> {
        Some(Self(self.member(offset))).filter(|it| !it.0.is_null())
    }

    /// For a helper or another global function. The verifier allows no arithmetic on it here but adding a constant.
    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0 as u64
    }
}
