#pragma once

#include "brim/backends/cpu/attention/head.h"

namespace brim::detail::cpu {

/// The fast kernels give a hidden key a weight of 0, so a NaN or an infinity in it or its value makes a NaN. If the
/// result of this query has one, computes it again, slowly, from the keys that it sees.
void mend_query(const AttentionHead& head, int64_t query);

/// Gives a query the result of weights that are all 0, which is NaN where a value is not finite.
void clear_query(const AttentionHead& head, int64_t query);

}  // namespace brim::detail::cpu
