#include "brim/framework/runtime/long_work.h"

namespace brim::detail {
namespace {

LongWorkHook long_work_hook = [](void (*work)(const void*), const void* context) { work(context); };
void (*interrupt_hook)() = [] {};

}  // namespace

void set_long_work_hook(LongWorkHook hook) { long_work_hook = hook; }

void run_long(void (*work)(const void*), const void* context) { long_work_hook(work, context); }

void set_interrupt_hook(void (*hook)()) { interrupt_hook = hook; }

void check_interrupt() { interrupt_hook(); }

}  // namespace brim::detail
