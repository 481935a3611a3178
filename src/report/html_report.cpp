#include <string_view>

#include "report/formats.hpp"

namespace opcheck {
namespace {

// Made from the files in html/ by cmake/html_page.cmake.
constexpr std::string_view kPage =
#include "html_page.inc"
    ;

constexpr std::string_view kPlaceOfData = "{{report}}";

}  // namespace

std::string html_report(const Report& report, int exit_status) {
  const std::size_t place = kPage.find(kPlaceOfData);
  std::string page(kPage.substr(0, place));
  // Without a "<", no name can end the script element that holds it.
  for (const char c : json_report(report, exit_status, JsonExtent::page)) {
    if (c == '<') {
      page += "\\u003c";
    } else {
      page += c;
    }
  }
  return page += kPage.substr(place + kPlaceOfData.size());
}

}  // namespace opcheck
