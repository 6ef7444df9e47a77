//! The `phasewright` executable.

/// Training reallocates tens of megabytes per step, which the system allocator would return to the kernel each time.
#[cfg(not(feature = "python"))]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    phasewright::cli::run(std::env::args_os())
}
