//! A Node addon for the two things that a microVM needs and Node's JavaScript cannot do: open a vsock, and
//! reseed OpenSSL. `images/build.rs` compiles it alone, so it has no dependency but `std`.

#![allow(unsafe_code)]

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    io,
    os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd},
    ptr::null_mut,
};

/// Any of Node-API's opaque handles.
type Handle = *mut c_void;
type Function = extern "C" fn(env: Handle, call: Handle) -> Handle;

const AF_VSOCK: u16 = 40;
const STREAM_CLOSE_ON_EXEC: c_int = 1 | 0o2_000_000;
const ANY_CID: u32 = u32::MAX;
const HOST_CID: u32 = 2;

/// Linux's `sockaddr_vm`.
#[repr(C)]
struct Address {
    family: u16,
    reserved: u16,
    port: u32,
    cid: u32,
    zero: u32,
}

// Node, its OpenSSL and the C library supply these when the addon is loaded.
unsafe extern "C" {
    fn napi_create_function(
        env: Handle,
        name: *const c_char,
        length: usize,
        function: Function,
        data: Handle,
        result: &mut Handle,
    ) -> c_int;
    fn napi_set_named_property(
        env: Handle,
        object: Handle,
        name: *const c_char,
        value: Handle,
    ) -> c_int;
    fn napi_get_cb_info(
        env: Handle,
        call: Handle,
        count: &mut usize,
        arguments: &mut Handle,
        this: Handle,
        data: Handle,
    ) -> c_int;
    fn napi_get_value_uint32(env: Handle, value: Handle, result: &mut u32) -> c_int;
    fn napi_create_int32(env: Handle, value: i32, result: &mut Handle) -> c_int;
    safe fn RAND_poll() -> c_int;
    safe fn socket(family: c_int, kind: c_int, protocol: c_int) -> c_int;
    fn bind(socket: c_int, address: &Address, length: u32) -> c_int;
    fn connect(socket: c_int, address: &Address, length: u32) -> c_int;
}

/// Node calls this as it loads the addon.
///
/// # Safety
/// The handles must be Node's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn napi_register_module_v1(env: Handle, exports: Handle) -> Handle {
    let functions: [(&CStr, Function); 3] =
        [(c"reseed", reseed), (c"bindVsock", bind_vsock), (c"connectVsock", connect_vsock)];
    for (name, function) in functions {
        let (mut value, length) = (null_mut(), name.count_bytes());
        // SAFETY: the handles are Node's, and the name ends in a zero.
        unsafe {
            napi_create_function(env, name.as_ptr(), length, function, null_mut(), &mut value);
            napi_set_named_property(env, exports, name.as_ptr(), value);
        }
    }
    exports
}

/// Reseeds OpenSSL's primary generator from the kernel. Each thread's own follows at its next use. Gives 1.
extern "C" fn reseed(env: Handle, _call: Handle) -> Handle {
    number(env, RAND_poll())
}

extern "C" fn bind_vsock(env: Handle, call: Handle) -> Handle {
    number(env, open(port(env, call), ANY_CID, bind))
}

extern "C" fn connect_vsock(env: Handle, call: Handle) -> Handle {
    number(env, open(port(env, call), HOST_CID, connect))
}

/// A descriptor, or a negated error number.
fn open(port: u32, cid: u32, attach: unsafe extern "C" fn(c_int, &Address, u32) -> c_int) -> c_int {
    let failure = || -io::Error::last_os_error().raw_os_error().unwrap_or(1);
    let descriptor = socket(AF_VSOCK.into(), STREAM_CLOSE_ON_EXEC, 0);
    if descriptor < 0 {
        return failure();
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    let socket = unsafe { OwnedFd::from_raw_fd(descriptor) };
    let address = Address { family: AF_VSOCK, reserved: 0, port, cid, zero: 0 };
    // SAFETY: the address is 16 bytes long.
    match unsafe { attach(socket.as_raw_fd(), &address, 16) } {
        0 => socket.into_raw_fd(),
        _ => failure(),
    }
}

/// The call's first argument.
fn port(env: Handle, call: Handle) -> u32 {
    let (mut argument, mut port) = (null_mut(), 0);
    // SAFETY: the handles are Node's, and there is room for the one argument that is asked for.
    unsafe {
        napi_get_cb_info(env, call, &mut 1, &mut argument, null_mut(), null_mut());
        napi_get_value_uint32(env, argument, &mut port);
    }
    port
}

fn number(env: Handle, value: i32) -> Handle {
    let mut result = null_mut();
    // SAFETY: `env` is Node's.
    unsafe { napi_create_int32(env, value, &mut result) };
    result
}
