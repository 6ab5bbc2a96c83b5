#include "brim/framework/io/pickle.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "brim/framework/util/check.h"

namespace brim::detail {
namespace {

/// Instructions and items together. A tensor takes about 40.
constexpr size_t max_pickle_work = 8'000'000;

}  // namespace

const Pickled& Unpickler::load(std::string_view bytes) {
  rest_ = bytes;
  for (uint64_t code = take_number(1); code != '.'; code = take_number(1)) {
    check(++spent_ <= max_pickle_work, "its pickle has over {} instructions and items", max_pickle_work);
    step(static_cast<uint8_t>(code));
  }
  return pop();
}

std::string_view Unpickler::take(uint64_t count) {
  check(count <= rest_.size(), "its pickle is cut off");
  return std::exchange(rest_, rest_.substr(count)).substr(0, count);
}

uint64_t Unpickler::take_number(int bytes) {
  uint64_t number = 0;
  std::memcpy(&number, take(bytes).data(), bytes);
  return number;
}

std::string Unpickler::take_line() {
  const std::string_view line = take(rest_.find('\n'));
  take(1);
  return std::string(line);
}

void Unpickler::push(Pickled object) {
  spent_ += object.items.size();
  stack_.push_back(&objects_.emplace_back(std::move(object)));
}

void Unpickler::push_global(const std::string& name) { push({.kind = Pickled::global, .word = find_global(name)}); }

Pickled& Unpickler::top() {
  check(stack_.size() > (marks_.empty() ? 0 : marks_.back()), "its pickle takes an object that is not there");
  return *stack_.back();
}

Pickled& Unpickler::pop() {
  Pickled& object = top();
  stack_.pop_back();
  return object;
}

std::vector<const Pickled*> Unpickler::pop_items(std::optional<size_t> count) {
  check(count || !marks_.empty(), "its pickle ends a list that it did not start");
  std::vector<const Pickled*> items(count ? *count : stack_.size() - marks_.back());
  for (auto item = items.rbegin(); item != items.rend(); ++item) *item = &pop();
  if (!count) marks_.pop_back();
  return items;
}

void Unpickler::extend(Pickled::Kind kind, const std::vector<const Pickled*>& items) {
  check(top().kind == kind && (kind == Pickled::list || items.size() % 2 == 0),
        "its pickle adds items to what cannot hold them");
  top().items.insert(top().items.end(), items.begin(), items.end());
}

// The codes have the names that Python's pickletools gives them.
void Unpickler::step(uint8_t code) {
  const auto push_integer = [&](int64_t number) { push({.kind = Pickled::integer, .number = number}); };
  const auto push_string = [&](int bytes) { push({.kind = Pickled::string, .word = take(take_number(bytes))}); };
  switch (code) {
    case 0x80:  // PROTO
      return void(take(1));
    case 0x95:  // FRAME
      return void(take(8));
    case '(':  // MARK
      return marks_.push_back(stack_.size());
    case 'N':  // NONE
      return push({});
    case 0x88:  // NEWTRUE
    case 0x89:  // NEWFALSE
      return push({.kind = Pickled::boolean, .number = code == 0x88 ? 1 : 0});
    case 'K':  // BININT1
    case 'M':  // BININT2
    case 'J':  // BININT
      return push_integer(static_cast<int32_t>(take_number(code == 'K' ? 1 : code == 'M' ? 2 : 4)));
    case 0x8a: {  // LONG1
      const std::string_view digits = take(take_number(1));
      if (digits.size() > sizeof(int64_t)) return push({});
      int64_t number = !digits.empty() && static_cast<int8_t>(digits.back()) < 0 ? -1 : 0;
      std::memcpy(&number, digits.data(), digits.size());
      return push_integer(number);
    }
    case 'G':  // BINFLOAT
      return push({.kind = Pickled::real, .fraction = std::bit_cast<double>(__builtin_bswap64(take_number(8)))});
    case 0x8c:  // SHORT_BINUNICODE
    case 'U':   // SHORT_BINSTRING
      return push_string(1);
    case 'X':  // BINUNICODE
    case 'T':  // BINSTRING
      return push_string(4);
    case 'C':   // SHORT_BINBYTES
    case 'B':   // BINBYTES
    case 0x96:  // BYTEARRAY8
      take(take_number(code == 'C' ? 1 : code == 'B' ? 4 : 8));
      return push({});
    case ')':   // EMPTY_TUPLE
    case ']':   // EMPTY_LIST
    case 0x8f:  // EMPTY_SET
      return push({.kind = Pickled::list});
    case 0x85:  // TUPLE1
    case 0x86:  // TUPLE2
    case 0x87:  // TUPLE3
      return push({.kind = Pickled::list, .items = pop_items(code - 0x84)});
    case 't':   // TUPLE
    case 0x91:  // FROZENSET
      return push({.kind = Pickled::list, .items = pop_items()});
    case '}':  // EMPTY_DICT
      return push({.kind = Pickled::dict});
    case 'a':  // APPEND
      return extend(Pickled::list, pop_items(1));
    case 'e':   // APPENDS
    case 0x90:  // ADDITEMS
      return extend(Pickled::list, pop_items());
    case 's':  // SETITEM
      return extend(Pickled::dict, pop_items(2));
    case 'u':  // SETITEMS
      return extend(Pickled::dict, pop_items());
    case 'q':   // BINPUT
    case 'r':   // LONG_BINPUT
    case 0x94:  // MEMOIZE
      return void(memo_.insert_or_assign(code == 0x94 ? memo_.size() : take_number(code == 'q' ? 1 : 4), &top()));
    case 'h':    // BINGET
    case 'j': {  // LONG_BINGET
      const auto found = memo_.find(take_number(code == 'h' ? 1 : 4));
      check(found != memo_.end(), "its pickle refers to an object that it did not keep");
      return stack_.push_back(found->second);
    }
    case 'c': {  // GLOBAL
      const std::string module = take_line();
      return push_global(module + '.' + take_line());
    }
    case 0x93: {  // STACK_GLOBAL
      const auto parts = pop_items(2);
      return push_global(text("{}.{}", parts[0]->word, parts[1]->word));
    }
    case 'R': {  // REDUCE
      const auto parts = pop_items(2);
      check(parts[0]->kind == Pickled::global && parts[1]->kind == Pickled::list,
            "its pickle calls what is no function");
      return push(call(parts[0]->word, *parts[1]));
    }
    case 'b':  // BUILD
      // A state dict has the versions of its layers as an attribute.
      pop();
      return check(top().kind == Pickled::dict, "its pickle sets the attributes of an object");
    case 'Q':  // BINPERSID
      return push(find_persistent(pop()));
    default:
      fail("its pickle has the instruction {:#04x}, which tensors and plain containers do not need", code);
  }
}

}  // namespace brim::detail
