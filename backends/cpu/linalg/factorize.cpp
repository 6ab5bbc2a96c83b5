#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <Eigen/LU>
#include <Eigen/QR>
#include <Eigen/SVD>
#include <deque>

#include "brim/framework/runtime/startup.h"
#include "brim/framework/runtime/threads.h"
#include "brim/ops/kernels.h"
#include "brim/ops/staging.h"

namespace brim::detail::cpu {
namespace {

/// One matrix of the batch, in T, which is double or its complex form. All its arrays are staged in T and row-major.
template <class T>
class Problem {
 public:
  using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;
  using View = Eigen::Map<Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>>;

  Problem(std::vector<View> inputs, std::vector<View> outputs)
      : a_(inputs[0]), inputs_(std::move(inputs)), outputs_(std::move(outputs)) {}

  void run(Factorization kind) {
    const bool has_flag = kind == Factorization::solve || kind == Factorization::cholesky;
    for (View& output : outputs_) a_.size() == 0 ? output.setIdentity() : output.setConstant(nan);
    if (has_flag) outputs_[1].setOnes();
    if (kind == Factorization::slogdet && a_.size() == 0) outputs_[1].setZero();
    if (a_.size() == 0 || !a_.allFinite()) return;
    constexpr std::array methods{&Problem::solve, &Problem::slogdet, &Problem::cholesky,
                                 &Problem::qr,    &Problem::svd,     &Problem::eigh};
    (this->*methods[static_cast<size_t>(kind)])();
  }

 private:
  static constexpr double nan = std::numeric_limits<double>::quiet_NaN();

  static bool is_singular(const Eigen::PartialPivLU<Matrix>& lu) {
    return (lu.matrixLU().diagonal().array() == T(0)).any();
  }

  /// What makes the largest entry of a column positive, so that a vector's sign does not hang on rounding.
  static T phase_of(const Matrix& vectors, Eigen::Index column) {
    Eigen::Index largest = 0;
    const double size = vectors.col(column).cwiseAbs().maxCoeff(&largest);
    return Eigen::numext::conj(vectors(largest, column)) / size;
  }

  Matrix hermitian_part() const { return a_ / 2 + a_.adjoint() / 2; }

  void solve() {
    const Eigen::PartialPivLU<Matrix> lu(a_);
    if (is_singular(lu)) {
      outputs_[1].setZero();
    } else {
      outputs_[0] = Matrix(lu.solve(Matrix(inputs_[1])));
    }
  }

  void slogdet() {
    const Eigen::PartialPivLU<Matrix> lu(a_);
    const auto pivots = lu.matrixLU().diagonal().array();
    const T sign = (pivots / pivots.abs()).prod() * static_cast<double>(lu.permutationP().determinant());
    outputs_[0].setConstant(is_singular(lu) ? T(0) : sign);
    outputs_[1].setConstant(pivots.abs().log().sum());
  }

  void cholesky() {
    const Eigen::LLT<Matrix> factors(hermitian_part());
    if (factors.info() == Eigen::Success) {
      outputs_[0] = Matrix(factors.matrixL());
    } else {
      outputs_[1].setZero();
    }
  }

  void qr() {
    const Eigen::HouseholderQR<Matrix> factors(a_);
    Matrix q = Matrix::Identity(a_.rows(), outputs_[0].cols());
    factors.householderQ().applyThisOnTheLeft(q);
    outputs_[0] = q;
    outputs_[1] = Matrix(factors.matrixQR().topRows(a_.cols()).template triangularView<Eigen::Upper>());
  }

  void svd() {
    const bool has_vectors = outputs_.size() > 1;
    const bool is_full = has_vectors && outputs_[1].cols() != outputs_[2].rows();
    const int vectors = is_full ? Eigen::ComputeFullU | Eigen::ComputeFullV : Eigen::ComputeThinU | Eigen::ComputeThinV;
    const Eigen::BDCSVD<Matrix> factors(a_, has_vectors ? vectors : 0);
    outputs_[0] = factors.singularValues().transpose().template cast<T>();
    if (!has_vectors) return;
    outputs_[1] = factors.matrixU();
    outputs_[2] = factors.matrixV().adjoint();
    for (Eigen::Index i = 0; i < outputs_[0].size(); ++i) {
      const T phase = phase_of(factors.matrixU(), i);
      outputs_[1].col(i) *= phase;
      outputs_[2].row(i) /= phase;
    }
  }

  void eigh() {
    const bool has_vectors = outputs_.size() > 1;
    const Eigen::SelfAdjointEigenSolver<Matrix> factors(
        hermitian_part(), has_vectors ? Eigen::ComputeEigenvectors : Eigen::EigenvaluesOnly);
    if (factors.info() != Eigen::Success) return;
    outputs_[0] = factors.eigenvalues().transpose().template cast<T>();
    if (!has_vectors) return;
    for (Eigen::Index i = 0; i < a_.cols(); ++i)
      outputs_[1].col(i) = factors.eigenvectors().col(i) * phase_of(factors.eigenvectors(), i);
  }

  Matrix a_;
  std::vector<View> inputs_;
  std::vector<View> outputs_;
};

template <class T>
void factorize_as(Factorization kind, Arrays inputs, Arrays outputs) {
  std::deque<StagedInput> given;
  std::deque<StagedOutput> results;
  for (const Array* input : inputs) given.emplace_back(*input, dtype_of<T>(), axis_range(0, input->rank()));
  for (const Array* output : outputs) results.emplace_back(*output, dtype_of<T>(), axis_range(0, output->rank()));
  const Ints& sizes = inputs[0].sizes;
  const int batch_axes = inputs[0].rank() - 2;
  // A vector is one row, and a number one element.
  const auto views = [&](const auto& arrays, int64_t index) {
    std::vector<typename Problem<T>::View> found;
    for (const auto& array : arrays) {
      const int64_t rows = array->rank() == batch_axes + 2 ? array->sizes[batch_axes] : 1;
      const int64_t columns = array->rank() > batch_axes ? array->sizes.back() : 1;
      found.emplace_back(array->template as<T>() + index * rows * columns, rows, columns);
    }
    return found;
  };
  const int64_t cost = 256 + 16 * sizes[batch_axes] * sizes.back();
  parallel_for(element_count("factorize", Ints(sizes.begin(), sizes.end() - 2)), cost, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) Problem<T>(views(given, i), views(results, i)).run(kind);
  });
  for (const StagedOutput& result : results) result.commit();
}

void factorize(Factorization kind, Arrays inputs, Arrays outputs) {
  (is_complex(inputs[0].dtype) ? factorize_as<std::complex<double>> : factorize_as<double>)(kind, inputs, outputs);
}

}  // namespace

BRIM_AT_STARTUP { kernels::factorize.set(Device(), factorize); }

}  // namespace brim::detail::cpu
