#pragma once

#include <deque>

#include "brim/framework/tensor.h"

namespace brim::detail {

/// One of Python's objects. A tuple or a set is a list, and a class or a function is only its name.
struct Pickled {
  enum Kind : uint8_t { opaque, boolean, integer, real, string, list, dict, global, storage, tensor };

  Kind kind = opaque;
  int64_t number = 0;
  double fraction = 0;
  std::string_view word;
  /// A dict's keys and values take turns.
  std::vector<const Pickled*> items;
  Tensor value;
};

/// Reads pickles of protocols 2 to 5. It runs nothing: what a name or a call means is up to a subclass.
/// Every fault is a ValueError.
class Unpickler {
 public:
  virtual ~Unpickler() = default;

  /// The result lasts as long as this object and the bytes.
  const Pickled& load(std::string_view bytes);

 protected:
  /// Refuses `module.name`, or returns a lasting form of it.
  virtual std::string_view find_global(const std::string& name) = 0;
  virtual Pickled call(std::string_view function, const Pickled& arguments) = 0;
  virtual Pickled find_persistent(const Pickled& id) = 0;

 private:
  std::string_view take(uint64_t count);
  uint64_t take_number(int bytes);
  std::string take_line();
  void push(Pickled object);
  void push_global(const std::string& name);
  Pickled& top();
  Pickled& pop();
  /// The last `count` objects, or those since the last mark.
  std::vector<const Pickled*> pop_items(std::optional<size_t> count = {});
  void extend(Pickled::Kind kind, const std::vector<const Pickled*>& items);
  void step(uint8_t code);

  std::string_view rest_;
  /// They point at each other, perhaps in circles, so none owns another.
  std::deque<Pickled> objects_;
  size_t spent_ = 0;
  std::vector<Pickled*> stack_;
  std::vector<size_t> marks_;
  std::map<uint64_t, Pickled*> memo_;
};

}  // namespace brim::detail
