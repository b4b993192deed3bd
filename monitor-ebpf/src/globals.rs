//! The read-only globals, which the daemon sets before the programs load.
//!
//! The verifier knows their values, and drops the code that those rule out.

use monitor_common::Plain;
use monitor_common::call_id::CallIdVariables;
use monitor_common::layout::{Field, Layout};

#[unsafe(no_mangle)]
// SAFETY: `Layout` is plain, so zeroes are a value.
static LAYOUT: Layout = unsafe { core::mem::zeroed() };

#[unsafe(no_mangle)]
static CALL_ID_VARIABLES: CallIdVariables = CallIdVariables::NONE;

#[unsafe(no_mangle)]
static VARIABLES_WITH_IDS: u64 = 0;

#[unsafe(no_mangle)]
static READS_DIRECTLY: u64 = 0;

/// Reads a part of the description of the kernel and the daemon.
#[inline(always)]
pub fn layout<T: Plain>(pick: impl FnOnce(&Layout) -> &T) -> T {
    load(pick(&LAYOUT))
}

/// The offset of `field` in its struct.
#[inline(always)]
pub fn offset(field: Field) -> u64 {
    layout(|layout| &layout.offsets[field as usize]).into()
}

/// Reads a part of the list of environment variables that hold a tool call's id.
#[inline(always)]
pub fn call_id_variables<T: Plain>(pick: impl FnOnce(&CallIdVariables) -> &T) -> T {
    load(pick(&CALL_ID_VARIABLES))
}

/// How many of that list hold an id. The rest only show that a client's shell is a tool's.
#[inline(always)]
pub fn variables_with_ids() -> u64 {
    load(&VARIABLES_WITH_IDS)
}

/// Whether kernel memory can be read with no helper call, as from Linux 6.17.
#[inline(always)]
pub fn reads_directly() -> bool {
    load(&READS_DIRECTLY) != 0
}

#[inline(always)]
fn load<T: Plain>(value: &T) -> T {
    // SAFETY: a reference is valid to read. Volatile, or the compiler would use the zeroes above.
    unsafe { core::ptr::read_volatile(value) }
}
