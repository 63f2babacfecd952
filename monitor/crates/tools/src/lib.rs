//! The commands that are programs of their own: the drill, the demo, the live view, the hook client and the MCP proxy.

pub mod console;
pub mod demo;
pub mod drill;
pub mod hook;
pub mod init;
pub mod mcp;
pub mod policy_edit;
pub mod top;
