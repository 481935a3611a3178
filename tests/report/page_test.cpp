#include "report/page.hpp"

#include <gtest/gtest.h>

#include <cfloat>
#include <cmath>

#include "report/document.hpp"

namespace opcheck {
namespace {

int count(const std::string& text, std::string_view part) {
  int found = 0;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++found;
  return found;
}

std::string html_page(const Page& page) {
  return rendered({.text = {}, .json = {}, .page = [&] { return page; }}, ReportFormat::html);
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

TEST(Page, CutsALongTableShortAndSaysSo) {
  const std::string html =
      html_page({"", "", "", Verdict::pass, {{.title = "", .table = Table(6001, {"a"})}}});
  EXPECT_EQ(count(html, "<td>"), 5000);
  EXPECT_EQ(count(html, "the first 5000 of 6000 rows"), 1);
}

TEST(Plot, KeepsOneSpikeAmongManyPoints) {
  Series series;
  for (int i = 0; i < 100000; ++i) series.points.push_back({1.0 * i, i == 54321 ? 9.0 : 1.0});
  const std::string svg = figure_html(Plot{"", "", {series}});
  EXPECT_EQ(count(svg, "54321: 9"), 1);
  EXPECT_LT(count(svg, "<circle"), 2000);
}

TEST(Plot, PlacesEveryValueAtFiniteCoordinates) {
  for (const bool logarithmic : {false, true}) {
    for (const double y : {0.0, -DBL_MAX, DBL_MAX, DBL_TRUE_MIN, HUGE_VAL, std::nan("")}) {
      const Series series{"", {{0, y, "a"}, {1, -y, "b"}}, Series::Style::bars};
      const std::string svg = figure_html(Plot{"", "", {series}, logarithmic});
      EXPECT_EQ(count(svg, "nan") + count(svg, "inf"), 0) << svg;
      EXPECT_EQ(count(svg, "<title>"), 2) << svg;
    }
  }
}

TEST(HeatMap, DrawsEachRunOfARowOnce) {
  const std::string svg = figure_html(HeatMap{"",
                                              "",
                                              {"low", "high"},
                                              "0.1"
                                              "110",
                                              3,
                                              "2",
                                              "1"});
  EXPECT_EQ(count(svg, R"(d="M0,0.5h1M2,1.5h1")"), 1) << svg;
  EXPECT_EQ(count(svg, R"(d="M2,0.5h1M0,1.5h2")"), 1) << svg;
}

TEST(Csv, KeepsNumbersAndDisarmsFormulas) {
  std::string text;
  CsvWriter([&](std::string_view piece) { text += piece; }).row({"-1.5e-3", "-1+2", "=A1", "a,b"});
  EXPECT_EQ(text, "-1.5e-3,'-1+2,'=A1,\"a,b\"\r\n");
}

}  // namespace
}  // namespace opcheck
