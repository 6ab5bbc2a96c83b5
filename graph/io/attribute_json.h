#pragma once

#include <vector>

#include "brim/framework/io/json.h"
#include "brim/graph/dataflow.h"

namespace brim::detail {

/// Every attribute by name. A Dim that `dims` lists is written as `{"value": id}`.
Json attributes_to_json(const Op& op, const std::vector<DimSource>& dims = {});

/// A node with its `op` and `dims`, in which each computed Dim is `any_size`. A missing attribute takes its default.
Node node_from_attributes(std::string_view op, const Json& attributes);

}  // namespace brim::detail
