//! Only this crate is compiled with the flag that links statically, so what depends on that flag is here.

#[cfg(all(target_os = "linux", target_env = "gnu", target_feature = "crt-static"))]
mod nss;

fn main() -> std::process::ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu", target_feature = "crt-static"))]
    nss::load_no_modules();
    kube_handover_cli::main()
}
