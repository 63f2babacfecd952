//! The offsets of members in the running kernel's structs. Rust has no CO-RE relocations, so userspace reads these from
//! the kernel's BTF and hands them to the programs as a read-only global.

use bytemuck::{Pod, Zeroable};

macro_rules! offsets {
    ($($name:ident: $($path:literal)|+,)+) => {
        /// Byte offsets of struct members.
        #[derive(Clone, Copy, Pod, Zeroable)]
        #[repr(C)]
        pub struct Offsets {
            $(pub $name: u32,)+
        }

        impl Offsets {
            /// `find` gets the spellings that a member has had, as `struct.member.member`. A last spelling of `?`
            /// means that a kernel may be built without it.
            pub fn resolve<E>(mut find: impl FnMut(&[&str]) -> Result<u32, E>) -> Result<Self, E> {
                Ok(Self { $($name: find(&[$($path),+])?,)+ })
            }
        }
    };
}

offsets! {
    task_tgid: "task_struct.tgid",
    task_leader: "task_struct.group_leader",
    task_parent: "task_struct.real_parent",
    task_start: "task_struct.start_boottime",
    task_pid: "task_struct.thread_pid",
    task_signal: "task_struct.signal",
    task_exit_code: "task_struct.exit_code",
    task_files: "task_struct.files",
    task_fs: "task_struct.fs",
    task_mm: "task_struct.mm",
    task_compat: "task_struct.thread_info.status" | "task_struct.thread_info.flags",
    task_namespaces: "task_struct.nsproxy",
    namespaces_net: "nsproxy.net_ns",
    namespaces_mount: "nsproxy.mnt_ns",
    namespaces_uts: "nsproxy.uts_ns",
    namespaces_ipc: "nsproxy.ipc_ns",
    namespaces_pid: "nsproxy.pid_ns_for_children",
    namespaces_cgroup: "nsproxy.cgroup_ns",
    namespaces_time: "nsproxy.time_ns_for_children",
    net_inode: "net.ns.inum",
    mount_ns_inode: "mnt_namespace.ns.inum",
    uts_ns_inode: "uts_namespace.ns.inum",
    ipc_ns_inode: "ipc_namespace.ns.inum" | "?",
    cgroup_ns_inode: "cgroup_namespace.ns.inum",
    time_ns_inode: "time_namespace.ns.inum" | "?",
    user_ns_inode: "user_namespace.ns.inum",
    task_cred: "task_struct.cred",
    cred_euid: "cred.euid",
    cred_user_ns: "cred.user_ns",
    task_cgroups: "task_struct.cgroups",
    cgroups_unified: "css_set.dfl_cgrp",
    task_pid_links: "task_struct.pid_links",
    pid_tasks: "pid.tasks",
    pid_ns_table: "pid_namespace.idr.idr_rt.xa_head" | "?",
    table_node_shift: "xa_node.shift",
    table_node_slots: "xa_node.slots",
    proc_inode_public: "proc_inode.vfs_inode",
    proc_inode_pid: "proc_inode.pid",
    program_type: "bpf_prog.type",
    net_cookie: "net.net_cookie",
    signal_live: "signal_struct.live",
    signal_flags: "signal_struct.flags",
    signal_exit_code: "signal_struct.group_exit_code",
    pid_level: "pid.level",
    pid_numbers: "pid.numbers",
    upid_ns: "upid.ns",
    pid_ns_inode: "pid_namespace.ns.inum",
    mm_exe: "mm_struct.exe_file",
    mm_arg_start: "mm_struct.arg_start",
    mm_arg_end: "mm_struct.arg_end",
    mm_env_start: "mm_struct.env_start",
    mm_env_end: "mm_struct.env_end",
    files_table: "files_struct.fdt",
    table_size: "fdtable.max_fds",
    table_files: "fdtable.fd",
    fs_root: "fs_struct.root",
    fs_cwd: "fs_struct.pwd",
    file_path: "file.f_path",
    file_mode: "file.f_mode",
    file_flags: "file.f_flags",
    file_inode: "file.f_inode",
    file_private: "file.private_data",
    inode_mode: "inode.i_mode",
    inode_links: "inode.i_nlink",
    inode_number: "inode.i_ino",
    inode_size: "inode.i_size",
    inode_link: "inode.i_link",
    inode_super: "inode.i_sb",
    inode_private: "inode.i_private",
    inode_owner: "inode.i_uid",
    change_kinds: "iattr.ia_valid",
    super_device: "super_block.s_dev",
    super_magic: "super_block.s_magic",
    dentry_flags: "dentry.d_flags",
    dentry_hashed: "dentry.d_hash.pprev",
    dentry_parent: "dentry.d_parent",
    dentry_name: "dentry.d_name.name",
    dentry_name_len: "dentry.d_name.len",
    dentry_short_name: "dentry.d_shortname" | "dentry.d_iname",
    dentry_inode: "dentry.d_inode",
    dentry_children: "dentry.d_children" | "dentry.d_subdirs",
    dentry_sibling: "dentry.d_sib" | "dentry.d_child",
    mount_public: "mount.mnt",
    mount_root: "mount.mnt.mnt_root",
    mount_parent: "mount.mnt_parent",
    mount_namespace: "mount.mnt_ns",
    mount_point: "mount.mnt_mountpoint",
    mount_children: "mount.mnt_mounts",
    mount_sibling: "mount.mnt_child",
    socket_sock: "socket.sk",
    sock_family: "sock_common.skc_family",
    sock_port: "sock_common.skc_num",
    sock_addr4: "sock_common.skc_rcv_saddr",
    sock_addr6: "sock_common.skc_v6_rcv_saddr" | "?",
    sock_peer4: "sock_common.skc_daddr",
    sock_peer6: "sock_common.skc_v6_daddr" | "?",
    sock_type: "sock.sk_type",
    sock_protocol: "sock.sk_protocol",
    sock_peer_pid: "sock.sk_peer_pid",
    sock_cgroup: "sock.sk_cgrp_data.cgroup",
    tcp_write_seq: "tcp_sock.write_seq",
    tcp_mss: "tcp_sock.mss_cache",
    skb_head: "sk_buff.head",
    skb_end: "sk_buff.end",
    skb_shared_flags: "skb_shared_info.flags",
    cgroup_level: "cgroup.level",
    cgroup_ancestors: "cgroup.ancestors",
    cgroup_node: "cgroup.kn",
    cgroup_root: "cgroup.root",
    root_hierarchy: "cgroup_root.hierarchy_id",
    node_id: "kernfs_node.id",
    node_name: "kernfs_node.name",
    unix_path: "unix_sock.path",
    unix_peer: "unix_sock.peer",
    unix_address: "unix_sock.addr",
    unix_address_len: "unix_address.len",
    unix_address_name: "unix_address.name",
    uring_opcode: "io_kiocb.opcode" | "?",
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    pub offsets: Offsets,
    pub registers: Registers,
    /// `DCACHE_MOUNTED`.
    pub dentry_mounted: u32,
    /// The inode number of the monitor's pid namespace, whose numbering the records use.
    pub pid_namespace: u32,
    /// 1 if a security module that can deny an open comes after `bpf`.
    pub has_later_module: u32,
}

impl Layout {
    pub const UNSET: Self = bytemuck::zeroed();
}

/// Byte offsets into `pt_regs`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Registers {
    pub number: u32,
    /// The bit of `task_compat` that is set during a 32-bit syscall.
    pub compat_mask: u32,
    /// For native and for 32-bit syscalls. Six are used; eight makes a masked index safe.
    pub arguments: [[u32; 8]; 2],
}
