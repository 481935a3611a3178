#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "opcheck/report.hpp"
#include "report/plot.hpp"
#include "report/sink.hpp"
#include "report/table.hpp"

namespace opcheck {

/// The branches that lead to a `fail` start open.
struct TreeNode {
  std::string label;
  std::optional<Verdict> colour = {};
  std::string note = {};
  Table facts = {};  ///< Each row a name and a value
  std::vector<TreeNode> children = {};
};

/// Its parts are shown in this order.
struct Section {
  std::string title;
  std::vector<std::string> paragraphs = {};
  std::vector<Plot> plots = {};
  Table table = {};  ///< The first row is the heading. A long one is cut short
  std::vector<TreeNode> tree = {};
  std::string_view markup = {};  ///< Constant HTML, for the page's script to fill
};

/// What a command shows in a browser. Every std::string in it is text, never markup.
struct Page {
  std::string title;
  std::string subtitle;
  std::string headline;
  Verdict colour = Verdict::pass;  ///< Of the headline
  std::vector<Section> sections = {};
  std::vector<std::string> warnings = {};         ///< Shown above the headline
  std::function<void(const Sink&)> scripts = {};  ///< Writes <script> elements. Without it, none may run
};

/// One file, which makes no network request.
void write_page(const Page& page, const Sink& sink);

}  // namespace opcheck
