#include "report/page.hpp"

#include <gtest/gtest.h>

#include <cfloat>
#include <cmath>

#include "report/csv.hpp"

namespace opcheck {
namespace {

int count(const std::string& text, std::string_view part) {
  int found = 0;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++found;
  return found;
}

TEST(Page, KeepsNamesAsText) {
  const std::string name = "\"><script>";
  const Plot plot{name, name, {{name, {{0, 1, name}}}}, false, {{0, name}}, {{0, name}}};
  const TreeNode node{name, Verdict::warn, name, {{name, name}}};
  const std::string html =
      html_page({name, name, name, Verdict::fail, {{name, {name}, {plot}, {{name}}, {node}}}});
  EXPECT_EQ(count(html, "<script"), 0);
  EXPECT_EQ(count(html, "&quot;&gt;&lt;script&gt;"), 18);
}

TEST(Page, OpensOnlyTheBranchesThatLeadToAFailure) {
  const TreeNode tree{"root", {}, "", {}, {{"good", Verdict::pass}, {"bad", Verdict::fail}}};
  const std::string html = html_page({"", "", "", Verdict::fail, {{.title = "", .tree = {tree}}}});
  EXPECT_EQ(count(html, "<details open>"), 2);
  EXPECT_EQ(count(html, "<details><summary><b class=\"pass\">good"), 1);
}

TEST(Plot, KeepsOneSpikeAmongManyPoints) {
  Series series;
  for (int i = 0; i < 100000; ++i) series.points.push_back({1.0 * i, i == 54321 ? 9.0 : 1.0});
  const std::string svg = svg_plot({"", "", {series}});
  EXPECT_EQ(count(svg, "54321: 9"), 1);
  EXPECT_LT(count(svg, "<circle"), 2000);
}

TEST(Plot, PlacesEveryValueAtFiniteCoordinates) {
  for (const bool logarithmic : {false, true}) {
    for (const double y : {0.0, -DBL_MAX, DBL_MAX, DBL_TRUE_MIN, HUGE_VAL, std::nan("")}) {
      const Series series{"", {{0, y, "a"}, {1, -y, "b"}}, Series::Style::bars};
      const std::string svg = svg_plot({"", "", {series}, logarithmic});
      EXPECT_EQ(count(svg, "nan") + count(svg, "inf"), 0) << svg;
      EXPECT_EQ(count(svg, "<title>"), 2) << svg;
    }
  }
}

TEST(CsvTable, KeepsNumbersAndDisarmsFormulas) {
  EXPECT_EQ(csv_table({{"-1.5e-3", "-1+2", "=A1", "a,b"}}), "-1.5e-3,'-1+2,'=A1,\"a,b\"\r\n");
}

}  // namespace
}  // namespace opcheck
