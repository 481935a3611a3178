#include "backends/worker/protocol.hpp"

#include <fmt/core.h>

#include "support.hpp"

namespace opcheck::test {
namespace {

using worker::parse_reply;

std::string done(const std::string& shape, const std::string& offset) {
  return fmt::format(R"({{"status":"done","id":1,"outputs":[{{"dtype":"fp32","shape":{},"offset":{}}}]}})",
                     shape, offset);
}

TEST(Protocol, ReadsAnOutputThatJustFits) {
  const worker::Reply reply = parse_reply(done("[2,3]", "76"), 100);
  EXPECT_EQ(reply.outputs.at(0).shape, (Shape{2, 3}));
  EXPECT_EQ(reply.outputs.at(0).bytes(), 24);
}

TEST(Protocol, RejectsWhatCouldReachOutsideTheMemory) {
  for (const std::string& line :
       {done("[2,3]", "77"), done("[1]", "-4"), done("[1]", "18446744073709551612"), done("[-1]", "0"),
        done("[1.5]", "0"), done("[100,100,100,100,100,100,100,100,100,100,0]", "0"),
        done("[1,1,1,1,1,1,1,1,1,1,1,1,1]", "0"), done("3", "0"), done("[1]", "1e999"),
        std::string(50000, '['), std::string(R"({"status":"ready","protocol":2,"operators":[]})"),
        std::string()})
    EXPECT_THROW(parse_reply(line, 100), Error) << line.substr(0, 100);
}

TEST(Protocol, AnyDamageIsAnErrorOrStaysInBounds) {
  const std::string sound = done("[2,3]", "76");
  for (std::size_t at = 0; at < sound.size(); ++at) {
    for (const char damage : std::string("9-\"[{\xff\0", 7)) {
      std::string line = sound;
      line[at] = damage;
      error_of([&] {
        for (const worker::Placement& output : parse_reply(line, 100).outputs)
          EXPECT_LE(output.offset + output.bytes(), 100);
      });
    }
  }
}

TEST(Protocol, MessagesCannotSteerATerminal) {
  const std::string message = parse_reply(R"({"status":"failed","id":1,"message":"a\u001b[2J"})", 0).message;
  EXPECT_TRUE(contains(message, "[2J"));
  EXPECT_EQ(message.find('\x1b'), std::string::npos);
}

}  // namespace
}  // namespace opcheck::test
