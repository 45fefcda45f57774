#include "report/page.h"

#include "report/page_files.h"
#include "support/error.h"

namespace tw::report {
namespace {

/// Replaces each `before` NAME `after` with that file, inside an element.
void put_in_line(std::string& html, std::string_view before, std::string_view after,
                 std::string_view element) {
  for (std::size_t at = 0; (at = html.find(before, at)) != std::string::npos;) {
    const std::size_t name = at + before.size();
    const std::size_t end = html.find(after, name);
    const std::string_view content = page_file(html.substr(name, end - name));
    invariant(!content.empty(), "the report links to a file that it does not have");
    const std::string whole = fmt::format("<{0}>\n{1}</{0}>", element, content);
    html.replace(at, end + after.size() - at, whole);
    at += whole.size();
  }
}

/// With no '<' in it, no name can end the element or open a comment.
std::string as_script_text(const Json& data) {
  std::string text;
  for (const char c : data.dump(-1, ' ', false, Json::error_handler_t::replace)) {
    c == '<' ? text += "\\u003c" : text += c;
  }
  return text;
}

}  // namespace

std::string assemble_page(std::string_view html_file, const Json& data) {
  constexpr std::string_view kDataElement = R"(<script id="data" type="application/json">)";
  std::string html(page_file(html_file));
  put_in_line(html, R"(<link rel="stylesheet" href=")", R"(">)", "style");
  put_in_line(html, R"(<script src=")", R"("></script>)", "script");
  const std::size_t slot = html.find(kDataElement);
  invariant(slot != std::string::npos, "'{}' has no place for its data", html_file);
  return html.insert(slot + kDataElement.size(), as_script_text(data));
}

}  // namespace tw::report
