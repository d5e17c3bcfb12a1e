//! Which resources a server's request is a call to.

use std::borrow::Cow;
use std::ffi::c_char;

use resilience::http::{Finding, Mark, Routed, Routes};

use super::engine::{free, rsl_engine};
use super::error::{attempt, checked, handle, rsl_error};
use crate::boundary::{Checked, check, input, output, run};
use crate::status::*;
use crate::values::rsl_text;

/// Finds the resources of one middleware's requests. It follows every reload.
pub struct rsl_http_routes(Routes);

/// `exempt` lists the routes that are never guarded, with a NUL between each two. After a failure
/// `*routes` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_http_routes_new(
    engine: Option<&rsl_engine>,
    exempt: rsl_text,
    routes: *mut *mut rsl_http_routes,
    error: *mut *mut rsl_error,
) -> rsl_status {
    // SAFETY: the pointer contract.
    unsafe {
        attempt(error, || {
            let place = output(routes)?.write(std::ptr::null_mut());
            let exempt = exempt.utf8("list of exempt routes")?.split_terminator('\0');
            let made = Routes::new(&handle(engine)?.engine, exempt.map(Into::into).collect());
            *place = Box::into_raw(Box::new(rsl_http_routes(made)));
            Ok(())
        })
    }
}

/// Frees what `rsl_http_routes_new` made. NULL is left alone.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_http_routes_free(routes: Option<Box<rsl_http_routes>>) {
    free(routes);
}

/// What a middleware knows of a request.
#[repr(C)]
pub struct rsl_http_request {
    pub method: rsl_text,
    /// Its Host header.
    pub host: rsl_text,
    /// Its path as the client wrote it, without the query.
    pub path: rsl_text,
    /// The route that the framework gave, and then those that lead to it, with a NUL between each
    /// two. It is empty if there is none, and never text that a client chose.
    pub routes: rsl_text,
    /// Not zero if a router that cannot be asked may lie behind those.
    pub may_go_on: u32,
    /// The most segments that are stripped from the path on its way to that router.
    pub prefix_segments: u32,
}

/// What `rsl_http_routes_find` has found.
#[repr(C)]
pub struct rsl_http_found {
    /// The bytes that the names take. Zero means that the request is exempt.
    pub length: usize,
    /// How many of the first names are guesses from the path.
    pub guess_count: u32,
    /// Not zero if there are guesses, or if rules need a route and there is none. Tell the program.
    pub is_unsure: u32,
    /// The most segments that any guess takes to be stripped.
    pub prefix_segments: u32,
}

/// Writes the resources that a request is a call to, each with a NUL after it. If they take more
/// than `capacity` bytes, ask again with room for `found->length`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_http_routes_find(
    routes: Option<&rsl_http_routes>,
    request: *const rsl_http_request,
    names: *mut c_char,
    capacity: usize,
    found: *mut rsl_http_found,
) -> rsl_status {
    // SAFETY: the pointer contract, and nothing is written past `capacity`.
    run(|| unsafe {
        let (routes, request, place) = (handle(routes)?, input(request)?, output(found)?);
        if capacity != 0 {
            check(names)?;
        }
        let (method, host, path) =
            (lossy(request.method)?, lossy(request.host)?, lossy(request.path)?);
        let given = lossy(request.routes)?;
        let given = if given.is_empty() || given.contains('\0') {
            Cow::Owned(given.split_terminator('\0').collect())
        } else {
            Cow::Borrowed(&[&*given][..])
        };
        let request = Routed {
            method: &method,
            host: &host,
            path: &path,
            routes: &given,
            may_go_on: request.may_go_on != 0,
            prefix_segments: request.prefix_segments as usize,
        };
        let mut length = 0;
        let finding = routes.0.find(&request, |name| {
            if length + name.len() < capacity {
                names.add(length).copy_from_nonoverlapping(name.as_ptr().cast(), name.len());
                names.add(length + name.len()).write(0);
            }
            length += name.len() + 1;
        });
        let (guess_count, is_unsure, prefix_segments) = match checked(finding)? {
            Finding::Exempt | Finding::Certain => (0, 0, 0),
            Finding::Guessed { count, prefix_segments } => {
                (count as u32, 1, prefix_segments as u32)
            }
        };
        place.write(rsl_http_found { length, guess_count, is_unsure, prefix_segments });
        Ok(())
    })
}

/// What a middleware has found out about a route.
pub type rsl_route_mark = u32;
/// The router that can be asked has it, so it is never a guess.
pub const RSL_ROUTE_VISIBLE: rsl_route_mark = 1;
/// Another middleware guards it, nearer to its handler, so this one must not.
pub const RSL_ROUTE_GUARDED_INSIDE: rsl_route_mark = 2;

/// Marks a route, for the requests that have this method.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_http_routes_mark(
    routes: Option<&rsl_http_routes>,
    method: rsl_text,
    route: rsl_text,
    mark: rsl_route_mark,
) -> rsl_status {
    run(|| {
        let mark = match mark {
            RSL_ROUTE_VISIBLE => Mark::Visible,
            RSL_ROUTE_GUARDED_INSIDE => Mark::GuardedInside,
            _ => return Err(RSL_ERROR_ENUM),
        };
        // SAFETY: the pointer contract.
        let (method, route) = unsafe { (lossy(method)?, lossy(route)?) };
        handle(routes)?.0.mark(&method, &route, mark);
        Ok(())
    })
}

/// A client may send any bytes, and its request must still pass the rules.
#[inline]
unsafe fn lossy<'a>(text: rsl_text) -> Checked<Cow<'a, str>> {
    // SAFETY: the pointer contract.
    let bytes = unsafe { text.bytes() }?;
    Ok(str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed))
}
