#pragma once

namespace brim {

/// Whether operators on this thread go on the tape.
bool is_grad_enabled();
void set_grad_enabled(bool enabled);

/// Switches the tape on or off for this thread until it is destroyed.
class GradMode {
 public:
  explicit GradMode(bool enabled);
  ~GradMode();
  GradMode(const GradMode&) = delete;
  GradMode& operator=(const GradMode&) = delete;

 private:
  bool previous_;
};

/// `auto scope = no_grad();`
[[nodiscard]] inline GradMode no_grad() { return GradMode(false); }

}  // namespace brim
