#include "brim/backends/cpu/fourier/schedule.h"

#include <array>
#include <numbers>

#include "brim/framework/util/lru_cache.h"

namespace brim::detail::cpu {
namespace {

constexpr size_t cached_schedules = 16;

/// Whole quarter turns are taken out as integers, so that they are exact.
std::complex<double> root_of_unity(int64_t step, int64_t steps) {
  constexpr std::array<std::complex<double>, 4> quarters{{{1, 0}, {0, -1}, {-1, 0}, {0, 1}}};
  const double share = static_cast<double>(4 * step % steps) / static_cast<double>(steps);
  return quarters[4 * step / steps % 4] * std::polar(1.0, -std::numbers::pi / 2 * share);
}

/// Empty if they do not make up the length, or it is 1.
std::vector<int> radices_of(int64_t length, std::initializer_list<int> allowed) {
  std::vector<int> radices;
  for (const int radix : allowed) {
    for (; length % radix == 0; length /= radix) radices.push_back(radix);
  }
  return length == 1 ? radices : std::vector<int>();
}

template <class T>
void add_convolution(FourierSchedule<T>& schedule) {
  const int64_t length = schedule.length;
  int64_t room = 2 * length - 1;
  while (radices_of(room, {2, 3, 5}).empty()) ++room;
  std::vector<std::complex<double>> kernel(room);
  for (int64_t i = 0, square = 0; i < length; square = (square + 2 * i++ + 1) % (2 * length)) {
    const std::complex<double> root = root_of_unity(square, 2 * length);
    schedule.chirp.emplace_back(root);
    kernel[i] = kernel[(room - i) % room] = std::conj(root) / static_cast<double>(room);
  }
  transform_plainly(kernel);
  schedule.filter = std::vector<std::complex<T>>(kernel.begin(), kernel.end());
}

}  // namespace

template <class T>
std::shared_ptr<const FourierSchedule<T>> FourierSchedule<T>::of(int64_t length) {
  static auto& cache = *new LruCache<FourierSchedule>(cached_schedules);  // other threads may outlive main
  return cache.get(std::to_string(length), [&] {
    const std::initializer_list<int> allowed{4, 2, 3, 5, 7, 11, 13};
    auto schedule = std::make_shared<FourierSchedule>(FourierSchedule{length});
    if (length > 1 && radices_of(length, allowed).empty()) add_convolution(*schedule);
    int64_t points = schedule->room();
    for (const int radix : radices_of(points, allowed)) {
      Stage& stage = schedule->stages.emplace_back(Stage{radix, points / radix});
      for (int i = 0; i < radix; ++i) stage.roots.emplace_back(root_of_unity(i, radix));
      for (int64_t i = 0; i < stage.count; ++i) {
        for (int j = 1; j < radix; ++j) stage.twiddles.emplace_back(root_of_unity(i * j, points));
      }
      points = stage.count;
    }
    for (int64_t i = 0; i <= length / 2; ++i) schedule->half_steps.emplace_back(root_of_unity(i, 2 * length));
    return schedule;
  });
}

template struct FourierSchedule<float>;
template struct FourierSchedule<double>;

}  // namespace brim::detail::cpu
