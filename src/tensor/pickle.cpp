#include "tensor/pickle.hpp"

#include <cstring>
#include <unordered_map>

#include "base/errors.hpp"

namespace opcheck {
namespace {

using Kind = Pickle::Kind;
using Value = Pickle::Value;

constexpr std::size_t kLongestName = 200;  ///< Of a module, or of a class in it

/// The stack machine of Python's pickletools, for the opcodes that describe data.
class Machine {
 public:
  Machine(std::string_view bytes, std::deque<Value>& values) : bytes_(bytes), values_(values) {}

  const Value* run() {
    // Marks, the memo and repeated references take memory too, without adding a value.
    constexpr std::size_t kMostOpcodes = 1U << 22U;
    std::size_t count = 0;
    for (char opcode = take(1)[0]; opcode != '.'; opcode = take(1)[0]) {
      if (++count > kMostOpcodes) reject("its pickle has more than {} opcodes", kMostOpcodes);
      step(opcode);
    }
    return pop(1)[0];
  }

 private:
  void step(char opcode) {
    switch (opcode) {
      case '\x80': take(1); break;  // PROTO
      case '\x95': take(8); break;  // FRAME
      case '(': marks_.push_back(stack_.size()); break;
      case 'N': push(Kind::none); break;
      case '\x88': push(Kind::integer).integer = 1; break;
      case '\x89': push(Kind::integer); break;
      case 'K': push(Kind::integer).integer = static_cast<std::int64_t>(unsigned_of(1)); break;
      case 'M': push(Kind::integer).integer = static_cast<std::int64_t>(unsigned_of(2)); break;
      case 'J': push(Kind::integer).integer = signed_of(4); break;
      case '\x8a': push(Kind::integer).integer = signed_of(unsigned_of(1)); break;
      case 'G': push(Kind::real).text = take(8); break;
      case 'U':
      case 'C':
      case '\x8c': push(Kind::text).text = take(unsigned_of(1)); break;
      case 'T':
      case 'B':
      case 'X': push(Kind::text).text = take(unsigned_of(4)); break;
      case ')':
      case ']': push(Kind::sequence); break;
      case '}': push(Kind::dict); break;
      case 't': wrap(Kind::sequence, pop_to_mark()); break;
      case '\x85': wrap(Kind::sequence, pop(1)); break;
      case '\x86': wrap(Kind::sequence, pop(2)); break;
      case '\x87': wrap(Kind::sequence, pop(3)); break;
      case 'a': extend_top(pop(1)); break;
      case 's': extend_top(pop(2)); break;
      case 'e':
      case 'u': extend_top(pop_to_mark()); break;
      case 'c': push_global(line()); break;
      case '\x93': push_global_from_stack(); break;
      case 'R':
      case '\x81': wrap(Kind::call, pop(2)); break;  // REDUCE, NEWOBJ
      case 'Q': wrap(Kind::persistent, pop(1)); break;
      case 'b': pop(1); break;  // BUILD: an object's state holds no elements
      case 'q': remember(unsigned_of(1)); break;
      case 'r': remember(unsigned_of(4)); break;
      case '\x94': remember(memo_.size()); break;
      case 'h': recall(unsigned_of(1)); break;
      case 'j': recall(unsigned_of(4)); break;
      default:
        reject("its pickle has the opcode 0x{:02x}, which no saved tensor needs",
               static_cast<unsigned char>(opcode));
    }
  }

  [[noreturn]] static void corrupt() { reject("its pickle is corrupt"); }

  std::string_view take(std::size_t count) {
    if (count > bytes_.size()) corrupt();
    const std::string_view taken = bytes_.substr(0, count);
    bytes_.remove_prefix(count);
    return taken;
  }

  std::string line() {
    std::string text(take(bytes_.substr(0, kLongestName).find('\n')));
    take(1);
    return text;
  }

  std::uint64_t unsigned_of(std::size_t count) {
    std::uint64_t value = 0;
    if (count > sizeof value) corrupt();
    std::memcpy(&value, take(count).data(), count);
    return value;
  }

  std::int64_t signed_of(std::size_t count) {
    const std::uint64_t value = unsigned_of(count);
    const std::size_t unused_bits = (64 - 8 * count) % 64;
    return static_cast<std::int64_t>(value << unused_bits) >> unused_bits;
  }

  Value& push(Kind kind) {
    constexpr std::size_t kMostValues = 1U << 20U;
    if (values_.size() >= kMostValues) reject("its pickle holds more than {} values", kMostValues);
    Value& value = values_.emplace_back();
    value.kind = kind;
    stack_.push_back(&value);
    return value;
  }

  std::vector<const Value*> pop(std::size_t count) {
    if (count > stack_.size()) corrupt();
    std::vector<const Value*> items(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<const Value*> pop_to_mark() {
    if (marks_.empty()) corrupt();
    const std::size_t mark = marks_.back();
    marks_.pop_back();
    return pop(stack_.size() - mark);
  }

  Value& top() {
    if (stack_.empty()) corrupt();
    return *stack_.back();
  }

  void wrap(Kind kind, std::vector<const Value*> items) { push(kind).items = std::move(items); }

  void extend_top(const std::vector<const Value*>& items) {
    top().items.insert(top().items.end(), items.begin(), items.end());
  }

  void push_global(const std::string& module) { push(Kind::global).text = module + "." + line(); }

  void push_global_from_stack() {
    const auto names = pop(2);
    push(Kind::global).text =
        names[0]->text.substr(0, kLongestName) + "." + names[1]->text.substr(0, kLongestName);
  }

  void remember(std::uint64_t key) { memo_[key] = &top(); }

  void recall(std::uint64_t key) {
    const auto found = memo_.find(key);
    if (found == memo_.end()) corrupt();
    stack_.push_back(found->second);
  }

  std::string_view bytes_;
  std::deque<Value>& values_;
  std::vector<Value*> stack_;
  std::vector<std::size_t> marks_;
  std::unordered_map<std::uint64_t, Value*> memo_;
};

}  // namespace

Pickle::Pickle(std::string_view bytes) : root_(Machine(bytes, values_).run()) {}

}  // namespace opcheck
