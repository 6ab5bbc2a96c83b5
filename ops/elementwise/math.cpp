// Functions of one argument. For complex ones the gradient takes the conjugate derivative, as in PyTorch.

#include <numbers>

#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/elementwise/elementwise_op.h"

namespace brim {
namespace {

using namespace detail;

Tensor flat_gradient(const Backward& b, int /*i*/) { return zeros_like(b.grad()); }

constexpr Elementwise negative_op{"negative",      1,
                                  Domain::numbers, unary<Opcode::negative>,
                                  Keeps::nothing,  [](const Backward& b, int) { return -b.grad(); }};

constexpr Elementwise abs_op{"abs",         1,
                             Domain::all,   unary<Opcode::abs>,
                             Keeps::inputs, [](const Backward& b, int) { return b.grad() * sign(b.input()); }};

constexpr Elementwise sign_op{
    "sign", 1, Domain::all, unary<Opcode::sign>, Keeps::everything, [](const Backward& b, int) {
      if (!is_complex(b.dtype())) return flat_gradient(b, 0);
      // Only the part of the gradient that turns the number changes its sign.
      const Tensor length = abs(b.input());
      const Tensor turn = imag(conj(b.output()) * b.grad()) / where(length == 0, 1, length);
      return b.output() * turn * std::complex(0.0, 1.0);
    }};

constexpr Elementwise floor_op{"floor", 1, Domain::real_numbers, unary<Opcode::floor>, Keeps::nothing, flat_gradient};
constexpr Elementwise ceil_op{"ceil", 1, Domain::real_numbers, unary<Opcode::ceil>, Keeps::nothing, flat_gradient};
constexpr Elementwise round_op{"round", 1, Domain::real_numbers, unary<Opcode::round>, Keeps::nothing, flat_gradient};
constexpr Elementwise trunc_op{"trunc", 1, Domain::real_numbers, unary<Opcode::trunc>, Keeps::nothing, flat_gradient};

constexpr Elementwise conj_op{"conj",          1,
                              Domain::complex, unary<Opcode::conj>,
                              Keeps::nothing,  [](const Backward& b, int) { return conj(b.grad()); }};

constexpr Elementwise imag_op{
    "imag",          1,
    Domain::complex, unary<Opcode::imag>,
    Keeps::nothing,  [](const Backward& b, int) { return b.grad() * std::complex(0.0, 1.0); }};

constexpr Elementwise sqrt_op{
    "sqrt",          1,
    Domain::inexact, unary<Opcode::sqrt>,
    Keeps::outputs,  [](const Backward& b, int) { return b.grad() / (2 * conj(b.output())); }};

constexpr Elementwise rsqrt_op{
    "rsqrt",         1,
    Domain::inexact, [](const Term* x) { return x[0].constant(1) / x[0].with(Opcode::sqrt); },
    Keeps::outputs,  [](const Backward& b, int) { return b.grad() * conj(-0.5 * b.output() * square(b.output())); }};

constexpr Elementwise exp_op{"exp",           1,
                             Domain::inexact, unary<Opcode::exp>,
                             Keeps::outputs,  [](const Backward& b, int) { return b.grad() * conj(b.output()); }};

constexpr Elementwise expm1_op{"expm1",          1,
                               Domain::floating, unary<Opcode::expm1>,
                               Keeps::outputs,   [](const Backward& b, int) { return b.grad() * (b.output() + 1); }};

constexpr Elementwise log_op{"log",           1,
                             Domain::inexact, unary<Opcode::log>,
                             Keeps::inputs,   [](const Backward& b, int) { return b.grad() / conj(b.input()); }};

constexpr Elementwise log1p_op{"log1p",          1,
                               Domain::floating, unary<Opcode::log1p>,
                               Keeps::inputs,    [](const Backward& b, int) { return b.grad() / (b.input() + 1); }};

constexpr Elementwise sin_op{"sin",           1,
                             Domain::inexact, unary<Opcode::sin>,
                             Keeps::inputs,   [](const Backward& b, int) { return b.grad() * conj(cos(b.input())); }};

constexpr Elementwise cos_op{"cos",           1,
                             Domain::inexact, unary<Opcode::cos>,
                             Keeps::inputs,   [](const Backward& b, int) { return b.grad() * conj(-sin(b.input())); }};

constexpr Elementwise tan_op{
    "tan",           1,
    Domain::inexact, unary<Opcode::tan>,
    Keeps::outputs,  [](const Backward& b, int) { return b.grad() * conj(1 + square(b.output())); }};

constexpr Elementwise arcsin_op{
    "arcsin",        1,
    Domain::inexact, unary<Opcode::asin>,
    Keeps::inputs,   [](const Backward& b, int) { return b.grad() * conj(rsqrt(1 - square(b.input()))); }};

constexpr Elementwise arccos_op{
    "arccos",        1,
    Domain::inexact, unary<Opcode::acos>,
    Keeps::inputs,   [](const Backward& b, int) { return b.grad() * conj(-rsqrt(1 - square(b.input()))); }};

constexpr Elementwise arctan_op{
    "arctan",        1,
    Domain::inexact, unary<Opcode::atan>,
    Keeps::inputs,   [](const Backward& b, int) { return b.grad() / conj(1 + square(b.input())); }};

constexpr Elementwise sinh_op{"sinh",          1,
                              Domain::inexact, unary<Opcode::sinh>,
                              Keeps::inputs,   [](const Backward& b, int) { return b.grad() * conj(cosh(b.input())); }};

constexpr Elementwise cosh_op{"cosh",          1,
                              Domain::inexact, unary<Opcode::cosh>,
                              Keeps::inputs,   [](const Backward& b, int) { return b.grad() * conj(sinh(b.input())); }};

constexpr Elementwise tanh_op{
    "tanh",          1,
    Domain::inexact, unary<Opcode::tanh>,
    Keeps::outputs,  [](const Backward& b, int) { return b.grad() * conj(1 - square(b.output())); }};

constexpr Elementwise erf_op{"erf", 1, Domain::floating, unary<Opcode::erf>, Keeps::inputs, [](const Backward& b, int) {
                               return b.grad() * exp(-square(b.input())) * (2 * std::numbers::inv_sqrtpi);
                             }};

constexpr Elementwise sigmoid_op{
    "sigmoid",       1,
    Domain::inexact, [](const Term* x) { return x[0].constant(1) / (x[0].constant(1) + (-x[0]).with(Opcode::exp)); },
    Keeps::outputs,  [](const Backward& b, int) { return b.grad() * conj(b.output() * (1 - b.output())); }};

/// `where(gate <= 0, 0, x)` in one pass.
Tensor pass_where_positive(const Tensor& gate, const Tensor& x);

constexpr Elementwise relu_op{"relu",
                              1,
                              Domain::real_numbers,
                              [](const Term* x) { return x[0].with(Opcode::maximum, x[0].constant(0)); },
                              Keeps::outputs,
                              [](const Backward& b, int) { return pass_where_positive(b.output(), b.grad()); }};

constexpr Elementwise relu_gradient_op{
    "relu_gradient",
    2,
    Domain::floating,
    [](const Term* x) { return x[0].with(Opcode::less_equal, x[0].constant(0)).select(x[1].constant(0), x[1]); },
    Keeps::other_factor,
    [](const Backward& b, int i) { return i == 1 ? pass_where_positive(b.input(0), b.grad()) : Tensor(); }};

Tensor pass_where_positive(const Tensor& gate, const Tensor& x) { return relu_gradient_op(gate, x); }

BRIM_AT_STARTUP {
  register_elementwise({&negative_op, &abs_op,  &sign_op, &floor_op, &ceil_op,    &round_op,  &trunc_op,
                        &conj_op,     &imag_op, &sqrt_op, &rsqrt_op, &exp_op,     &expm1_op,  &log_op,
                        &log1p_op,    &sin_op,  &cos_op,  &tan_op,   &arcsin_op,  &arccos_op, &arctan_op,
                        &sinh_op,     &cosh_op, &tanh_op, &erf_op,   &sigmoid_op, &relu_op,   &relu_gradient_op});
  publish_unary("negative", negative, "-x", "Neg");
  publish_unary("positive", [](const Tensor& x) { return x.value(); }, "+x");
  publish_unary("absolute", abs, "The same as `abs`.");
  publish_unary("sign", sign, "-1, 0 or 1, and x / |x| for a complex number.", "Sign");
  publish_unary("floor", floor, "Rounds down.", "Floor");
  publish_unary("ceil", ceil, "Rounds up.", "Ceil");
  publish_unary("trunc", trunc, "Rounds towards zero.");
  publish_unary("reciprocal", reciprocal, "1 / x, which for integers is float32.");
  publish_unary("conjugate", conj, "The same as `conj`.");
  publish_unary("real", real, "The real part.");
  publish_unary("imag", imag, "The imaginary part.");
  publish_unary("rsqrt", rsqrt, "1 / sqrt(x)");
  publish_unary("expm1", expm1, "exp(x) - 1, accurate near 0.");
  publish_unary("log1p", log1p, "log(1 + x), accurate near 0.");
  publish_unary("tan", tan, "The tangent.", "Tan");
  publish_unary("arcsin", arcsin, "The inverse sine.", "Asin");
  publish_unary("arccos", arccos, "The inverse cosine.", "Acos");
  publish_unary("arctan", arctan, "The inverse tangent.", "Atan");
  publish_unary("sinh", sinh, "The hyperbolic sine.", "Sinh");
  publish_unary("cosh", cosh, "The hyperbolic cosine.", "Cosh");
  publish_unary("erf", erf, "The error function.", "Erf");
  publish_unary("abs", abs, "The magnitude.", "Abs");
  publish_unary("conj", conj, "The complex conjugate.");
  publish_unary("square", square, "x * x");
  publish_unary("sqrt", sqrt, "The square root.", "Sqrt");
  publish_unary("exp", exp, "e ** x", "Exp");
  publish_unary("log", log, "The natural logarithm.", "Log");
  publish_unary("sin", sin, "The sine.", "Sin");
  publish_unary("cos", cos, "The cosine.", "Cos");
  publish_unary("tanh", tanh, "The hyperbolic tangent.", "Tanh");
  publish_unary("sigmoid", sigmoid, "1 / (1 + exp(-x))", "Sigmoid");
  publish_unary("relu", relu, "maximum(x, 0)", "Relu");
}

}  // namespace

Tensor negative(const Tensor& x) { return negative_op(x); }
Tensor abs(const Tensor& x) { return abs_op(x); }
Tensor sign(const Tensor& x) { return sign_op(x); }
Tensor floor(const Tensor& x) { return floor_op(x); }
Tensor ceil(const Tensor& x) { return ceil_op(x); }
Tensor round(const Tensor& x) { return is_complex(x.dtype()) ? round(x, 0) : round_op(x); }
Tensor trunc(const Tensor& x) { return trunc_op(x); }
Tensor sqrt(const Tensor& x) { return sqrt_op(x); }
Tensor rsqrt(const Tensor& x) { return rsqrt_op(x); }
Tensor exp(const Tensor& x) { return exp_op(x); }
Tensor expm1(const Tensor& x) { return expm1_op(x); }
Tensor log(const Tensor& x) { return log_op(x); }
Tensor log1p(const Tensor& x) { return log1p_op(x); }
Tensor sin(const Tensor& x) { return sin_op(x); }
Tensor cos(const Tensor& x) { return cos_op(x); }
Tensor tan(const Tensor& x) { return tan_op(x); }
Tensor arcsin(const Tensor& x) { return arcsin_op(x); }
Tensor arccos(const Tensor& x) { return arccos_op(x); }
Tensor arctan(const Tensor& x) { return arctan_op(x); }
Tensor sinh(const Tensor& x) { return sinh_op(x); }
Tensor cosh(const Tensor& x) { return cosh_op(x); }
Tensor tanh(const Tensor& x) { return tanh_op(x); }
Tensor erf(const Tensor& x) { return erf_op(x); }
Tensor sigmoid(const Tensor& x) { return sigmoid_op(x); }
Tensor relu(const Tensor& x) { return relu_op(x); }

Tensor square(const Tensor& x) { return x * x; }
Tensor reciprocal(const Tensor& x) { return 1 / x; }
Tensor conj(const Tensor& x) { return is_complex(x.dtype()) ? conj_op(x) : x.value(); }
Tensor real(const Tensor& x) { return x.astype(real_dtype(x.dtype())); }
Tensor imag(const Tensor& x) { return is_complex(x.dtype()) ? imag_op(x) : zeros_like(x); }

}  // namespace brim
