//! What the policy says of a peer.

use aya_ebpf::{
    bindings::BPF_F_NO_PREALLOC,
    macros::map,
    maps::{HashMap, LpmTrie, lpm_trie::Key},
};
use monitor_common::{
    maps::{
        AddressKey, GRANTED_ADDRESSES, GrantKey, Grants, NameKey, PortKey, Sandbox, TREATMENTS,
        effect, mode, tag as mark, treatment,
    },
    records::{Header, verdict},
    stream::Opener,
};

use super::{lease::leased_effects, tag};
use crate::{inet::Address, kernel::entry};

#[map]
static ADDRESSES: LpmTrie<AddressKey, u32> = LpmTrie::with_max_entries(1 << 19, BPF_F_NO_PREALLOC);
#[map]
static NAMES: LpmTrie<NameKey, u32> = LpmTrie::with_max_entries(1 << 19, BPF_F_NO_PREALLOC);
#[map]
static PORTS: LpmTrie<PortKey, u64> = LpmTrie::with_max_entries(1 << 21, BPF_F_NO_PREALLOC);
#[map]
static GRANTS: HashMap<GrantKey, Grants> =
    HashMap::with_max_entries(2 * GRANTED_ADDRESSES, BPF_F_NO_PREALLOC);

/// In place of the time, for a flow that is already open: no grant has expired.
pub const EVER: u64 = 0;

/// The effects of every rule that covers the peer, and of every grant that is still good at `time`.
#[inline(always)]
pub fn effects(sandbox: u32, table: u32, addr: &Address, port: u16, time: u64) -> u64 {
    rule_effects(addr, sandbox, table, port.into(), time)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rule_effects(
    addr: *const Address,
    sandbox: u32,
    table: u32,
    port: u32,
    time: u64,
) -> u64 {
    // SAFETY: the one caller passes a reference.
    let Some(addr) = (unsafe { addr.as_ref() }) else { return 0 };
    let port = port as u16;
    let mut effects = by_address(table, addr, port);
    if effects & (effect::ALLOW | effect::DENY) == 0
        && let Some(grants) = entry(GRANTS.get_ptr_mut(GrantKey { sandbox, table, addr: addr.0 }))
    {
        for grant in grants {
            if grant.effect == 0 {
                break;
            }
            if grant.expires > time && grant.first_port <= port && port <= grant.last_port {
                effects |= grant.effect;
            }
        }
    }
    effects
}

#[inline(always)]
pub fn by_address(table: u32, addr: &Address, port: u16) -> u64 {
    set_of(table, addr).map_or(0, |set| by_port(table, set, port))
}

#[inline(always)]
fn set_of(table: u32, addr: &Address) -> Option<u32> {
    let address = AddressKey { table, v4: addr.is_v4().into(), addr: addr.0 };
    ADDRESSES.get(Key::new(8 * size_of::<AddressKey>() as u32, address)).copied()
}

#[inline(always)]
pub fn by_port(table: u32, set: u32, port: u16) -> u64 {
    let port = PortKey { table, set, port: port.to_be_bytes(), unused: [0; 2] };
    PORTS.get(Key::new(8 * size_of::<PortKey>() as u32, port)).copied().unwrap_or(0)
}

/// The set of ports of the entries that cover a name.
#[inline(always)]
pub fn set_of_name(name: &Key<NameKey>) -> Option<u32> {
    NAMES.get(name).copied()
}

/// What has opened a peer to `user`. It is [`Opener::Address`] for one that nothing has.
#[inline(always)]
pub fn opener(user: &Header, table: u32, addr: &Address, port: u16) -> Opener {
    match peer_opener(user, addr, table, port.into()) {
        UNCHECKED => Opener::Unchecked,
        NAME => Opener::Name,
        PROXY => Opener::Proxy,
        _ => Opener::Address,
    }
}

const UNCHECKED: u32 = Opener::Unchecked as u32;
const NAME: u32 = Opener::Name as u32;
const PROXY: u32 = Opener::Proxy as u32;

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn peer_opener(user: *const Header, addr: *const Address, table: u32, port: u32) -> u32 {
    // SAFETY: the one caller passes references.
    let (Some(user), Some(addr)) = (unsafe { (user.as_ref(), addr.as_ref()) }) else { return NAME };
    let (set, port) = (set_of(table, addr), port as u16);
    let of_address = |bit| set.map_or(0, |set| by_port(table, set | bit, port));
    let treatments = of_address(TREATMENTS) as u32;
    let granted = |wanted| granted_effects(addr, user.sandbox, table, port.into(), wanted);
    let allows = |effects| allow(effects, user, table, true) != 0;
    if treatments & treatment::UNCHECKED != 0 || allows(granted(treatment::UNCHECKED)) {
        UNCHECKED
    } else if treatments & treatment::PROXY != 0 || granted(treatment::PROXY) != 0 {
        PROXY
    } else if !allows(of_address(0)) && granted(0) != 0 {
        NAME
    } else {
        Opener::Address as u32
    }
}

/// The effects of the peer's grants, expired or not, that have all of the `wanted` treatments.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn granted_effects(
    addr: *const Address,
    sandbox: u32,
    table: u32,
    port: u32,
    wanted: u32,
) -> u64 {
    // SAFETY: the one caller passes a reference.
    let Some(addr) = (unsafe { addr.as_ref() }) else { return 0 };
    let Some(grants) = entry(GRANTS.get_ptr_mut(GrantKey { sandbox, table, addr: addr.0 })) else {
        return 0;
    };
    let mut effects = 0;
    for grant in grants {
        if grant.effect == 0 {
            break;
        }
        if grant.treatment & wanted == wanted
            && (grant.first_port..=grant.last_port).contains(&(port as u16))
        {
            effects |= grant.effect;
        }
    }
    effects
}

/// The flags that the socket tag gets if these effects let `user` through, and else 0.
#[inline(always)]
pub fn allow(effects: u64, user: &Header, table: u32, is_flow: bool) -> u32 {
    if effects & effect::DENY != 0 {
        return 0;
    }
    if effects & effect::ALLOW != 0
        || (tag::is_harness(user) && effects & effect::ALLOW_HARNESS != 0)
    {
        return mark::GRANTED;
    }
    let is_leased = effects & effect::of_lists(u64::MAX) != 0
        && user.process != 0
        && effects & leased_effects(user.lineage, user.sandbox, table, is_flow.into()) != 0;
    if is_leased { mark::GRANTED | mark::LEASED } else { 0 }
}

/// The verdict on what the policy does not allow.
#[inline(always)]
pub fn refusal(settings: Sandbox) -> u32 {
    match settings.mode {
        mode::OPEN => verdict::ALLOWED,
        mode::AUDIT => verdict::WOULD_DENY,
        _ => verdict::DENIED,
    }
}
