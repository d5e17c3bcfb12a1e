//! What all HTTP adapters share. What is asked for each request takes plain pointers and lengths,
//! which cost least from other languages.

use std::ffi::c_char;
use std::time::SystemTime;

use resilience::Reason;
use resilience::http::{self, ClientKey, Problem, TrustedProxies};
use resilience::rules::bounds::MAX_MESSAGE_BYTES;

use super::engine::free;
use super::error::{attempt, rsl_error};
use super::guard::{RSL_NAME_SIZE, terminated, time_or_never};
use crate::boundary::{Checked, answer, array, check, output, run};
use crate::call::of_outcome;
use crate::status::*;
use crate::values::{rsl_outcome, rsl_text};

/// The HTTP status to answer an `RSL_REFUSED_` status with: 403 for access, 429 for a limit and 503
/// for the rest. Any other status gives `RSL_ERROR_ENUM`.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_http_status(refusal: rsl_status) -> i32 {
    answer(|| Ok(http::status_for(to_reason(refusal)?).into()))
}

/// The value of a Retry-After header: whole seconds, rounded up. Zero means that there is to be no
/// such header, and is the answer only for `RSL_NEVER`.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_http_retry_after_seconds(retry_after_ns: u64) -> u64 {
    time_or_never(retry_after_ns).map_or(0, http::retry_after_seconds)
}

/// 1 if a response counts against its server in a breaker (5xx but 501 and 505), else 0.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_http_is_failure(status: i32) -> i32 {
    status.try_into().is_ok_and(http::is_failure).into()
}

/// 1 if the same request may get a better response later (408, 429, 502, 503 and 504), else 0.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_http_is_retryable(status: i32) -> i32 {
    status.try_into().is_ok_and(http::is_retryable).into()
}

/// 1 if a request with this method may be sent twice, else 0. Text that cannot be read gives 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_http_is_idempotent(method: rsl_text) -> i32 {
    // SAFETY: the pointer contract.
    unsafe { method.bytes() }.is_ok_and(http::is_idempotent).into()
}

/// How a response counts, for its server and for its client: a failure as `rsl_http_is_failure`
/// says, neutral for 408, 429 and 499, and otherwise a success.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_http_outcome(status: i32) -> rsl_outcome {
    of_outcome(http::outcome(status.try_into().unwrap_or(0)))
}

/// 1 if a response asks its client to send less (429 and 503), else 0.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_http_is_overload(status: i32) -> i32 {
    status.try_into().is_ok_and(http::is_overload).into()
}

/// The wait that a Retry-After header asks for, or zero if it is unreadable or already over. `date`
/// is the response's Date header, or empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_http_retry_after_ns(
    value: *const c_char,
    value_length: usize,
    date: *const c_char,
    date_length: usize,
) -> u64 {
    // SAFETY: the pointer contract.
    let text = |data, length| unsafe { utf8(data, length) }.unwrap_or_default();
    http::retry_after(text(value, value_length), text(date, date_length), SystemTime::now())
        .map_or(0, |wait| wait.as_nanos().min(i64::MAX as u128) as u64)
}

/// The proxies whose word on a client's address is believed.
pub struct rsl_http_proxies(TrustedProxies);

/// Reads addresses, networks such as "10.0.0.0/8", and the words "loopback" and "private", with
/// commas between them. After a failure `*proxies` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_http_proxies_new(
    list: rsl_text,
    proxies: *mut *mut rsl_http_proxies,
    error: *mut *mut rsl_error,
) -> rsl_status {
    // SAFETY: the pointer contract.
    unsafe {
        attempt(error, || {
            let place = output(proxies)?.write(std::ptr::null_mut());
            let parsed = TrustedProxies::parse(list.utf8("list of trusted proxies")?)?;
            *place = Box::into_raw(Box::new(rsl_http_proxies(parsed)));
            Ok(())
        })
    }
}

/// Frees a list of proxies. NULL is left alone.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_http_proxies_free(proxies: Option<Box<rsl_http_proxies>>) {
    free(proxies);
}

/// Room for any client's key.
pub const RSL_HTTP_KEY_SIZE: usize = 64;
const _: () = assert!(RSL_HTTP_KEY_SIZE >= ClientKey::MAX_BYTES);

/// Writes the key of a request's client to `key`, which has `RSL_HTTP_KEY_SIZE` bytes, with no NUL.
/// Gives its length, zero if nothing says who the client is, or an error. The key is an IPv4 address
/// or an IPv6 /64. `forwarded` is all the lines of the header that the proxies write, joined with
/// commas. It is read only if `peer` is one of `proxies`, which may be NULL, or is on a Unix socket.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_http_client_key(
    proxies: Option<&rsl_http_proxies>,
    peer: *const c_char,
    peer_length: usize,
    forwarded: *const c_char,
    forwarded_length: usize,
    key: *mut c_char,
) -> i32 {
    // SAFETY: the pointer contract, and no key is longer than the buffer.
    answer(|| unsafe {
        let none = TrustedProxies::default();
        let found = proxies.map_or(&none, |proxies| &proxies.0).client_key(
            array(peer.cast(), peer_length)?,
            array(forwarded.cast(), forwarded_length)?,
        );
        copy_out(found.as_ref().map_or(&[], ClientKey::as_bytes), key)
    })
}

/// Writes the resource of an outgoing request to `name`, which has `RSL_NAME_SIZE` bytes, with no
/// NUL, and gives its length or an error. It is the URL's authority in lower case, with no user, no
/// final dot, and a port only if that is not the scheme's own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_http_host(
    scheme: *const c_char,
    scheme_length: usize,
    authority: *const c_char,
    authority_length: usize,
    name: *mut c_char,
) -> i32 {
    // SAFETY: the pointer contract, and a name that is longer than the buffer is not written.
    answer(|| unsafe {
        let host =
            http::host_name(utf8(scheme, scheme_length)?, utf8(authority, authority_length)?);
        if host.len() >= RSL_NAME_SIZE {
            return Err(RSL_ERROR_INVALID);
        }
        copy_out(host.as_bytes(), name)
    })
}

/// Room for any problem document and a NUL.
pub const RSL_HTTP_BODY_SIZE: usize = 6400;
// JSON writes a control character in six bytes.
const _: () = assert!(RSL_HTTP_BODY_SIZE > 6 * MAX_MESSAGE_BYTES + 128);

/// The answer to a request that was not served. Send it with "Content-Type:
/// application/problem+json" and "X-Content-Type-Options: nosniff".
#[repr(C)]
pub struct rsl_http_response {
    pub status: i32,
    pub body_length: u32,
    /// The value of Retry-After. Zero if there is to be no such header.
    pub retry_after_seconds: u64,
    /// A problem document (RFC 9457), with a NUL after it.
    pub body: [c_char; RSL_HTTP_BODY_SIZE],
}

impl From<Problem> for rsl_http_response {
    fn from(problem: Problem) -> Self {
        let (body, body_length) = terminated(problem.body.as_bytes());
        let retry_after_seconds = problem.retry_after_seconds.unwrap_or(0);
        Self { status: problem.status.into(), body_length, retry_after_seconds, body }
    }
}

/// Writes the answer to a request that was not admitted. `why` is an `RSL_REFUSED_` status, or an
/// error, which gives 503. `message` is the rule's, or empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_http_refusal(
    why: rsl_status,
    retry_after_ns: u64,
    message: *const c_char,
    message_length: usize,
    response: *mut rsl_http_response,
) -> rsl_status {
    run(|| {
        // SAFETY: the pointer contract.
        let (place, message) = unsafe { (output(response)?, utf8(message, message_length)?) };
        if message.len() > MAX_MESSAGE_BYTES {
            return Err(RSL_ERROR_INVALID);
        }
        let wait = time_or_never(retry_after_ns);
        let problem = match why {
            RSL_ERROR_CAPACITY | RSL_ERROR_BUSY => Problem::refused(Reason::Capacity, None, ""),
            ..0 => Problem::unavailable(),
            0.. => Problem::refused(to_reason(why)?, wait, message),
        };
        place.write(problem.into());
        Ok(())
    })
}

/// Writes the answer to a request whose handler gave up at its timeout and has sent nothing: 504.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_http_timed_out(response: *mut rsl_http_response) -> rsl_status {
    run(|| {
        // SAFETY: the pointer contract.
        unsafe { output(response) }?.write(Problem::timed_out().into());
        Ok(())
    })
}

unsafe fn utf8<'a>(data: *const c_char, length: usize) -> Checked<&'a str> {
    // SAFETY: the pointer contract.
    str::from_utf8(unsafe { array(data.cast(), length) }?).map_err(|_| RSL_ERROR_INVALID)
}

/// `buffer` must have room for `bytes`. Gives their length.
unsafe fn copy_out(bytes: &[u8], buffer: *mut c_char) -> Checked<i32> {
    check(buffer)?;
    // SAFETY: the caller's promise, and `bytes` is the library's own memory.
    unsafe { buffer.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    Ok(bytes.len() as i32)
}
