//! Facts about the machine that the client runs on.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};

/// The PyTorch dashboard's name for this kind of machine.
pub const PLATFORM: &str = if cfg!(target_arch = "aarch64") { "arm64-cpu" } else { "cpu" };

/// Each stream needs a descriptor, and the usual soft limit is 1,024.
pub fn allow_many_connections() {
    let limit = getrlimit(Resource::Nofile);
    // If this is refused, requests past the limit fail and are counted.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

/// Whether we were started under `nohup`, which a signal handler of ours would undo.
pub fn ignores_hangups() -> bool {
    let ignored = proc_field("self/status", "SigIgn").and_then(|mask| u64::from_str_radix(&mask, 16).ok());
    ignored.is_some_and(|mask| mask & 1 == 1)
}

pub fn numa_nodes() -> usize {
    let entries = std::fs::read_dir("/sys/devices/system/node").into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("node")).count().max(1)
}

/// This machine as the dashboard's uploader describes a CPU runner.
pub fn runner() -> Value {
    let system = rustix::system::uname();
    let machine = system.machine().to_string_lossy();
    let vendor =
        || proc_field("cpuinfo", "CPU implementer").map(|id| if id == "0x41" { "ARM".into() } else { id });
    json!({
        "name": PLATFORM,
        "type": proc_field("cpuinfo", "model name").or_else(vendor).unwrap_or_else(|| machine.to_string()),
        "cpu_info": machine,
        "cpu_count": std::thread::available_parallelism().map_or(1, usize::from),
        "avail_mem_in_gb": proc_kilobytes("meminfo", "MemTotal").unwrap_or_default() >> 20,
        "gpu_info": "",
        "gpu_count": 0,
        "avail_gpu_mem_in_gb": 0,
        "extra_info": {"hostname": system.nodename().to_string_lossy()},
    })
}

pub fn proc_kilobytes(file: &str, name: &str) -> Option<u64> {
    proc_field(file, name)?.trim_end_matches(" kB").parse().ok()
}

fn proc_field(file: &str, name: &str) -> Option<String> {
    let text = std::fs::read_to_string(format!("/proc/{file}")).ok()?;
    let (_, value) =
        text.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name)?;
    Some(value.trim().to_owned())
}
