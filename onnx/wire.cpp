#include "brim/onnx/wire.h"

#include <utility>

#include "brim/framework/util/check.h"

namespace brim::detail::onnx {
namespace {

std::string_view take_bytes(std::string_view& rest, uint64_t count) {
  check(count <= rest.size(), "it is cut short, or is no ONNX model");
  const std::string_view taken = rest.substr(0, count);
  rest.remove_prefix(count);
  return taken;
}

uint64_t take_varint(std::string_view& rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<uint8_t>(take_bytes(rest, 1)[0]);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  fail("it is no ONNX model: a number has over 64 bits");
}

}  // namespace

void Message::for_each(const std::function<void(const Field&)>& visit) const {
  for (std::string_view rest = bytes_; !rest.empty();) {
    const std::string_view before = rest;
    const uint64_t key = take_varint(rest);
    const uint64_t type = key % 8;
    check(key >= 8 && (type <= 2 || type == 5), "it is no ONNX model");
    Field field{key / 8, type == 0, type == 0 || type == 2 ? take_varint(rest) : 0, {}, {}};
    if (type != 0) field.content = take_bytes(rest, type == 2 ? field.varint : type == 1 ? 8 : 4);
    field.whole = before.substr(0, before.size() - rest.size());
    visit(field);
  }
}

bool Message::has(int number) const {
  bool found = false;
  for_each([&](const Field& field) { found = found || std::cmp_equal(field.number, number); });
  return found;
}

int64_t Message::integer(int number) const {
  const std::vector<int64_t> all = integers(number);
  return all.empty() ? 0 : all.back();
}

std::string_view Message::string(int number) const {
  const std::vector<std::string_view> all = strings(number);
  return all.empty() ? "" : all.back();
}

std::vector<std::string_view> Message::strings(int number) const {
  std::vector<std::string_view> found;
  for_each([&](const Field& field) {
    if (std::cmp_equal(field.number, number) && !field.is_varint) found.push_back(field.content);
  });
  return found;
}

std::vector<Message> Message::messages(int number) const {
  const std::vector<std::string_view> all = strings(number);
  return {all.begin(), all.end()};
}

std::vector<int64_t> Message::integers(int number) const {
  std::vector<int64_t> found;
  for_each([&](const Field& field) {
    if (std::cmp_not_equal(field.number, number)) return;
    if (field.is_varint) found.push_back(static_cast<int64_t>(field.varint));
    for (std::string_view rest = field.content; !rest.empty();)
      found.push_back(static_cast<int64_t>(take_varint(rest)));
  });
  return found;
}

std::string Message::fixed(int number) const {
  std::string found;
  for (const std::string_view part : strings(number)) found += part;
  return found;
}

std::string field_header(uint64_t number, size_t length) {
  std::string header(1, static_cast<char>(8 * number + 2));
  for (; length >= 0x80; length >>= 7U) header += static_cast<char>(length | 0x80U);
  return header + static_cast<char>(length);
}

}  // namespace brim::detail::onnx
