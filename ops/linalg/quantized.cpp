#include "brim/ops/linalg/quantized.h"

#include "brim/framework/tensor_impl.h"
#include "brim/framework/util/check.h"
#include "brim/ops/autocast.h"
#include "brim/ops/define.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/index.h"
#include "brim/ops/indexing.h"
#include "brim/ops/kernels.h"
#include "brim/ops/matmul.h"
#include "brim/ops/reduce.h"
#include "brim/ops/shape.h"

namespace brim::detail {
namespace {

Tensor computable(const Tensor& x) { return x.astype(compute_dtype(x.dtype())); }
Tensor as_column(const Tensor& factors, int64_t which) { return expand_dims(index(factors, {which}), 1); }

/// From codes and scales that have a first axis for the rows in place of the two for the panels, the part of each
/// element that those hold.
Tensor levels_of(const Tensor& codes, const Tensor& scales, const Tensor& columns) {
  const DType dtype = compute_dtype(columns.dtype());
  const bool has_nibbles = array_of(codes).sizes[3] == 1;
  const Dim count = codes.size(0);
  const Dim groups = codes.size(1);
  const Dim group_size = codes.size(2) * 8;
  Tensor values = codes.astype(dtype);
  if (has_nibbles) {
    const Tensor high = floor(values / 16);
    values = stack({(values - high * 16) * 16, high * 16}, -1);
  }
  values = reshape(values, {count, groups, codes.size(2) * codes.size(3), 2, has_nibbles ? 4 : 2});
  values = reshape(swapaxes(values, 3, 4), {count, groups, group_size});
  const Tensor factors = scales.astype(dtype);
  values = (values - slice(factors, 2, 1, 2)) * slice(factors, 2, 0, 1) / (255 * 256);
  return slice(reshape(values, {count, groups * group_size}), 1, 0, columns.size(1));
}

Tensor levels_of(const QuantizedMatrix& matrix) {
  const auto by_row = [&](const Tensor& x, int axis) {
    return slice(flatten(moveaxis(x, axis, 1), 0, 1), 0, 0, matrix.rows.size(1));
  };
  return levels_of(by_row(matrix.codes, 4), by_row(matrix.scales, 3), matrix.columns);
}

Tensor values_from(const Tensor& levels, const Tensor& rows, const Tensor& columns) {
  const Tensor down = computable(rows);
  const Tensor across = computable(columns);
  return levels * index(across, {0}) * as_column(down, 0) + as_column(down, 1) * index(across, {1});
}

Tensor plain_product(const Tensor& a, const Tensor& b) {
  const Autocast off(std::nullopt);
  return matmul(a, b);
}

/// Takes a matrix, and the members of a `QuantizedMatrix`.
struct QuantizedMatmul {
  static constexpr std::string_view name = "quantized_matmul";
  static constexpr Traits traits{.min_inputs = 5, .keeps = Keeps::inputs};

  static Outputs infer(Arrays inputs) {
    const auto& [x, codes, scales, rows, columns] = std::tie(inputs[0], inputs[1], inputs[2], inputs[3], inputs[4]);
    check<TypeError>(is_floating(x.dtype) && rows.dtype == x.dtype && columns.dtype == x.dtype,
                     "{}: the input is {} and the weight {}, and they must have one floating dtype", name, x.dtype,
                     rows.dtype);
    const auto is_consistent = [&] {
      if (codes.dtype != uint8 || scales.dtype != uint8 || codes.rank() != 6) return false;
      if (!sizes_agree(rows.sizes, {2, any_size}) || !sizes_agree(columns.sizes, {2, any_size})) return false;
      constexpr int64_t lanes = QuantizedMatrix::panel_rows;
      const auto count = [](int64_t size, int64_t part) {
        return std::min(size, part) < 0 ? any_size : divide_up(size, part);
      };
      const int64_t octets = codes.sizes[2];
      if (octets == 0 || octets > QuantizedMatrix::max_group_size / 8) return false;
      const int64_t panels = count(rows.sizes[1], lanes);
      const int64_t groups = count(columns.sizes[1], octets < 0 ? any_size : 8 * octets);
      return sizes_agree(codes.sizes, {panels, groups, octets, codes.sizes[3] == 1 ? 1 : 2, lanes, 4}) &&
             sizes_agree(scales.sizes, {panels, groups, 2, lanes});
    };
    check(is_consistent(), "{}: codes {}, scales {}, rows {} and columns {} are not of one matrix", name, codes, scales,
          rows, columns);
    check(sizes_agree(x.sizes, {any_size, columns.sizes[1]}),
          "{}: the input has shape {}, and must be a matrix with {} columns", name, x.sizes, columns.sizes[1]);
    return {dense_array(name, x.dtype, x.device, {x.sizes[0], rows.sizes[1]})};
  }

  static std::optional<Tensors> expand(std::span<const Tensor> inputs) {
    const Tensor& x = inputs[0];
    const QuantizedMatrix matrix{inputs[1], inputs[2], computable(inputs[3]), computable(inputs[4])};
    if (!kernels::quantized_matmul.has(x.device()) || x.dtype() == float64 || x.numel() == 0 ||
        matrix.rows.numel() == 0) {
      return Tensors{plain_product(computable(x), transpose(dequantize(matrix))).astype(x.dtype())};
    }
    if (x.dtype() == float32) return {};
    return Tensors{quantized_matmul(computable(x), matrix).astype(x.dtype())};
  }

  static void run(Arrays inputs, Arrays outputs) { kernels::quantized_matmul[outputs[0].device](inputs, outputs[0]); }

  static Tensors gradient(const Backward& b) {
    const Tensor grad = computable(b.grad());
    const Tensor rows = computable(b.input(3));
    const Tensor columns = computable(b.input(4));
    const Tensor levels = levels_of({b.input(1), b.input(2), rows, columns});
    Tensors grads(5);
    if (b.needs(0)) grads[0] = plain_product(grad, values_from(levels, rows, columns));
    if (!b.needs(3) && !b.needs(4)) return grads;
    const Tensor of_matrix = plain_product(transpose(grad), computable(b.input(0)));
    const Tensor terms = stack({of_matrix * levels, of_matrix});
    if (b.needs(3)) grads[3] = sum(terms * expand_dims(columns, 1), 2);
    if (b.needs(4)) grads[4] = sum(terms * expand_dims(rows, 2), 1);
    return grads;
  }
};

BRIM_AT_STARTUP { register_ops<QuantizedMatmul>(); }

}  // namespace

Tensor dequantize(const QuantizedMatrix& matrix) {
  return values_from(levels_of(matrix), matrix.rows, matrix.columns).astype(matrix.rows.dtype());
}

Tensor dequantize_rows(const QuantizedMatrix& matrix, const Tensor& indices) {
  const Tensor rows = transpose(take_rows(transpose(matrix.rows), indices, -1));
  const Tensor panels = floor_divide(indices, QuantizedMatrix::panel_rows);
  const auto chosen = [&](const Tensor& x, int axis) {
    Shape shape = Ints(x.ndim(), 1);
    shape[0] = indices.size(0);
    const Tensor within = reshape(indices % QuantizedMatrix::panel_rows, shape);
    return squeeze(take_along_axis(take_slices(x, panels, 0, CalledFrom::embedding), within, axis), axis);
  };
  const Tensor levels = levels_of(chosen(matrix.codes, 4), chosen(matrix.scales, 3), matrix.columns);
  return values_from(levels, rows, matrix.columns).astype(rows.dtype());
}

Tensor quantized_matmul(const Tensor& x, const QuantizedMatrix& matrix) {
  return call(QuantizedMatmul{}, {x, matrix.codes, matrix.scales, matrix.rows, matrix.columns});
}

}  // namespace brim::detail
