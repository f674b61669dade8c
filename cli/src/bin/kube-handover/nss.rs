//! Name lookups in the static binary, which `install` copies into other people's images.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};

unsafe extern "C" {
    /// From glibc's `<nss.h>`.
    fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
}

/// A static glibc loads the modules that the image's `nsswitch.conf` names. Those were built for another
/// glibc, and crash it. So it gets only the services that it has built in, as it has had since 2.34.
pub fn load_no_modules() {
    for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        // SAFETY: both are C strings that live for ever, and no other thread has been started to look anything up.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}
