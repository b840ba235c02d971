//! The filters of system calls in a jail or a sandbox. See seccomp(2).

use std::io;
use std::mem::offset_of;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use libc::{c_int, c_long, c_ulong, seccomp_data, sock_filter};

/// The kernel's name for this program's own way to make system calls.
const OWN_ABI: Option<u32> = if cfg!(target_arch = "x86_64") {
    Some(0xc000_003e)
} else if cfg!(target_arch = "aarch64") {
    Some(0xc000_00b7)
} else {
    None
};
/// The x32 ABI has the name of x86-64, and numbers from here on.
const FIRST_X32_CALL: u32 = 0x4000_0000;

/// A network namespace holds these. It does not hold vsock, which leads to a virtual machine's host.
const SOCKET_FAMILIES: [c_int; 4] = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
/// A ring makes sockets where no filter sees it, and the user's keyrings belong to no namespace.
const MISSING_CALLS: [c_long; 6] = [
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
];
/// `TIOCSTI` and `TIOCLINUX`, which type into a terminal.
const TYPING_REQUESTS: [u32; 2] = [0x5412, 0x541c];

const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;

/// Takes from this whole process, and from all that it starts, the calls that would get past its namespaces.
pub fn refuse_ways_out() -> io::Result<()> {
    let own_abi = OWN_ABI.ok_or_else(|| io::Error::other("a sandbox needs an x86-64 or arm64 processor"))?;
    let mut program = vec![
        load(offset_of!(seccomp_data, arch)),
        jump(libc::BPF_JEQ, own_abi, 1, 0),
        answer(libc::SECCOMP_RET_KILL_PROCESS),
        load(offset_of!(seccomp_data, nr)),
        jump(libc::BPF_JGE, FIRST_X32_CALL, 0, 1),
        answer(failure(libc::ENOSYS)),
    ];
    for call in MISSING_CALLS {
        program.extend(for_call(call, &[answer(failure(libc::ENOSYS))]));
    }

    let families = SOCKET_FAMILIES.map(c_int::cast_unsigned);
    let by_family = by_argument(0, &families, ALLOW, failure(libc::EAFNOSUPPORT));
    program.extend(for_call(libc::SYS_socket, &by_family));
    program.extend(for_call(libc::SYS_socketpair, &by_family));

    let by_request = by_argument(1, &TYPING_REQUESTS, failure(libc::EPERM), ALLOW);
    program.extend(for_call(libc::SYS_ioctl, &by_request));
    program.push(answer(ALLOW));

    // With this flag the result is the id of a thread that could not be given the filter.
    if install(&mut program, libc::SECCOMP_FILTER_FLAG_TSYNC)? != 0 {
        return Err(io::Error::other("a thread could not be put under the seccomp filter"));
    }
    Ok(())
}

/// From now on these calls, by this thread and all that it starts, wait for an answer at the returned descriptor.
pub(super) fn hold(calls: &[c_long]) -> io::Result<OwnedFd> {
    let mut program = vec![load(offset_of!(seccomp_data, nr))];
    for call in calls {
        program.extend(for_call(*call, &[answer(libc::SECCOMP_RET_USER_NOTIF)]));
    }
    program.push(answer(ALLOW));

    let listen = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    // Programs do not expect a signal to interrupt these calls. Before Linux 5.19 that cannot be prevented.
    let undisturbed = listen | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    let descriptor = install(&mut program, undisturbed).or_else(|_| install(&mut program, listen))?;
    let descriptor = RawFd::try_from(descriptor).map_err(io::Error::other)?;
    #[expect(unsafe_code, reason = "the kernel has just made this descriptor for us")]
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
}

fn install(program: &mut [sock_filter], flags: c_ulong) -> io::Result<c_long> {
    rustix::thread::set_no_new_privs(true)?;
    let filter = libc::sock_fprog {
        len: u16::try_from(program.len()).map_err(io::Error::other)?,
        filter: program.as_mut_ptr(),
    };
    // Without this flag, older kernels slow down all that runs under a filter.
    let flags = flags | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    let operation = c_ulong::from(libc::SECCOMP_SET_MODE_FILTER);
    #[expect(unsafe_code, reason = "the kernel only reads the program, which outlives the call")]
    let result = unsafe { libc::syscall(libc::SYS_seccomp, operation, flags, &raw const filter) };
    if result < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(result)
}

/// Runs `steps`, which end in an answer, if the loaded number is that of this call.
fn for_call(call: c_long, steps: &[sock_filter]) -> Vec<sock_filter> {
    let number = u32::try_from(call).expect("a call's number is small");
    let length = u8::try_from(steps.len()).expect("a call has few steps");
    [&[jump(libc::BPF_JEQ, number, 0, length)], steps].concat()
}

/// Only the argument's lower half is compared, because the kernel ignores the upper half of these.
fn by_argument(index: usize, values: &[u32], if_listed: u32, otherwise: u32) -> Vec<sock_filter> {
    let mut steps = vec![load(offset_of!(seccomp_data, args) + index * size_of::<u64>())];
    for value in values {
        steps.push(jump(libc::BPF_JEQ, *value, 0, 1));
        steps.push(answer(if_listed));
    }
    steps.push(answer(otherwise));
    steps
}

fn failure(error: c_int) -> u32 {
    libc::SECCOMP_RET_ERRNO | error.cast_unsigned()
}

fn load(offset: usize) -> sock_filter {
    let offset = u32::try_from(offset).expect("a call's description is small");
    step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset)
}

fn jump(comparison: u32, value: u32, skip_if_true: u8, skip_if_false: u8) -> sock_filter {
    sock_filter {
        jt: skip_if_true,
        jf: skip_if_false,
        ..step(libc::BPF_JMP | comparison | libc::BPF_K, value)
    }
}

fn answer(action: u32) -> sock_filter {
    step(libc::BPF_RET | libc::BPF_K, action)
}

fn step(code: u32, value: u32) -> sock_filter {
    sock_filter {
        code: u16::try_from(code).expect("an instruction's code has 16 bits"),
        jt: 0,
        jf: 0,
        k: value,
    }
}
