#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

namespace brim::detail::onnx {

/// A protobuf message, read where it lies. A field is named by its number in onnx.proto. Bad bytes are a ValueError.
class Message {
 public:
  struct Field {
    uint64_t number;
    bool is_varint;
    uint64_t varint;
    std::string_view content;
    /// With its key.
    std::string_view whole;
  };

  explicit Message(std::string_view bytes = {}) : bytes_(bytes) {}

  std::string_view bytes() const { return bytes_; }
  void for_each(const std::function<void(const Field&)>& visit) const;

  bool has(int number) const;
  // Of a field that stands several times, the last counts.
  int64_t integer(int number) const;
  std::string_view string(int number) const;
  Message message(int number) const { return Message(string(number)); }

  std::vector<std::string_view> strings(int number) const;
  std::vector<Message> messages(int number) const;
  // Packed or not.
  std::vector<int64_t> integers(int number) const;
  /// The bytes of floats or doubles.
  std::string fixed(int number) const;

 private:
  std::string_view bytes_;
};

/// The key and the length that go before a nested message.
std::string field_header(uint64_t number, size_t length);

}  // namespace brim::detail::onnx
