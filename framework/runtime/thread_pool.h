#pragma once

// The threads for a busy machine. Each thread that calls kernels has helpers of its own, which end with it.
namespace brim::detail {

/// Calls `work(context, part)` for each part below `parts`, which must not throw. This thread takes part 0, and then
/// each part whose helper has not started on it.
void run_parts(int parts, void (*work)(const void*, int), const void* context);

/// True within such a call, on the caller's thread too.
bool is_running_a_part();

/// Has this thread's helpers sleep at once, to leave their cores to other threads.
void rest_helpers();
/// Ends them. The next call starts new ones.
void stop_helpers();

}  // namespace brim::detail
