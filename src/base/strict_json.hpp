#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "opcheck/error.hpp"

namespace opcheck {

/// A value in a JSON file that people edit. It knows its line and its path, and each accessor refuses another
/// type with an Error that reads "FILE:LINE: at cases > 2 > op: cause".
class StrictJson {
 public:
  enum class Kind : unsigned char { null, boolean, integer, real, string, list, object };

  /// Accepts a byte-order mark, UTF-16, CRLF and comments. Refuses a key that is repeated in one object.
  static StrictJson read(const std::filesystem::path& file);
  static StrictJson parse(std::string_view text, std::string file);

  [[nodiscard]] Kind kind() const { return kind_; }
  [[nodiscard]] bool is(Kind kind) const { return kind_ == kind; }
  [[nodiscard]] bool is_number() const { return is(Kind::integer) || is(Kind::real); }

  /// As written, for a member of an object.
  [[nodiscard]] const std::string& key() const { return key_; }
  [[nodiscard]] const std::string& file() const { return *file_; }
  [[nodiscard]] int line() const { return line_; }

  [[nodiscard]] bool flag() const;
  [[nodiscard]] std::int64_t integer() const;
  [[nodiscard]] double real() const;  ///< Also from "NaN", "Infinity" and "-Infinity"
  [[nodiscard]] const std::string& text() const;
  [[nodiscard]] const std::vector<StrictJson>& items() const;

  /// The members of an object whose keys are names, so that letter case does not tell two apart.
  [[nodiscard]] const std::vector<StrictJson>& members() const;

  /// The same where keys are data, such as ids.
  [[nodiscard]] const std::vector<StrictJson>& entries() const;

  /// Refuses any key but `known`, which are in lower case, and the "$schema" that editors read.
  void allow_only(const std::vector<std::string>& known) const;

  /// The member `name`, in any letter case. If it is missing, find() gives null and at() refuses.
  [[nodiscard]] const StrictJson* find(std::string_view name) const;
  [[nodiscard]] const StrictJson& at(std::string_view name) const;

  /// The position of this string in `known`, in any letter case.
  [[nodiscard]] std::size_t one_of(const std::vector<std::string>& known, std::string_view what) const;

  [[noreturn]] void refuse(std::string_view cause) const;

  /// Runs `work`, and adds this value's file, line and path to an Error from it that names none yet.
  template <class Work>
  auto placed(Work work) const {
    try {
      return work();
    } catch (const Refusal&) {
      throw;
    } catch (const Error& error) {
      refuse(error.what());
    }
  }

 private:
  class Builder;
  struct Refusal : Error {
    using Error::Error;
  };

  void require(Kind kind) const;

  Kind kind_ = Kind::null;
  int line_ = 1;
  std::int64_t integer_ = 0;
  double real_ = 0;
  std::string text_;
  std::string key_;
  std::string path_;
  std::shared_ptr<const std::string> file_;
  std::vector<StrictJson> children_;
};

}  // namespace opcheck
