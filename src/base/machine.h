// The cores and the memory that this process may use. `root` stands before /proc and /sys.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace ingot {

/// The number that a file of /sys starts with; 0 if there is none.
int64_t leading_number(const std::string& path);

/// The CPUs of the calling thread's affinity mask. Second hardware threads of a core come after all the first ones.
std::vector<int> allowed_cores();
/// The tightest CPU quota on this process's cgroups and their parents, in cores, rounded up.
std::optional<int> cgroup_core_limit(const std::string& root = "");
/// How many threads can run at once.
int usable_core_count();
/// The core may have left the process's cpuset since it was listed. The thread then runs unpinned.
void pin(std::thread& thread, int core);

/// The machine's memory, or the tightest limit on this process's cgroups and their parents.
int64_t usable_memory_bytes(const std::string& root = "");

}  // namespace ingot
