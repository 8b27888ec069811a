#include "config/yaml_reader.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/mark.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <sstream>
#include <vector>

#include "base/input_limits.h"
#include "base/text.h"
#include "config/yaml_escapes.h"

namespace rtrain::config {
namespace {

using Kind = Tree::Kind;

// The parser's tags for a scalar without and with quotes.
constexpr std::string_view kPlainTag = "?";
constexpr std::string_view kQuotedTag = "!";
constexpr std::string_view kStringTag = "tag:yaml.org,2002:str";

// Builds a tree from the parser's events, which unlike its nodes still show repeated keys and aliases.
class TreeBuilder final : public YAML::EventHandler {
 public:
  TreeBuilder(std::shared_ptr<const Source> source, const YamlEscapes& escapes)
      : source_(std::move(source)), escapes_(escapes) {}

  TreePtr result() const { return root_ ? root_ : share({.origin = {source_}}); }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override { add({share({.origin = at(mark)})}, anchor); }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) {
      throw error(at(mark), "an alias stands inside the value that it refers to");
    }
    Part part = found->second;
    Tree copy = *part.tree;
    copy.origin = at(mark);
    part.tree = share(std::move(copy));
    add(part, YAML::NullAnchor);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& parsed) override {
    const std::string value = escapes_.mend(parsed);
    if (tag == kPlainTag) {
      add({.tree = make_scalar(value, at(mark)), .is_merge_key = value == "<<"}, anchor);
    } else if (tag == kQuotedTag || tag == kStringTag) {
      add({make_text(value, at(mark))}, anchor);
    } else if (tag == "!delete" && value.empty()) {
      add({share({.kind = Kind::deletion, .origin = at(mark)})}, anchor);
    } else {
      throw unknown_tag(mark, tag);
    }
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(Kind::list, mark, tag, anchor);
  }
  void OnSequenceEnd() override { close(); }

  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(Kind::map, mark, tag, anchor);
  }
  void OnMapEnd() override { close(); }

 private:
  // A finished value, with the size that it has when its aliases are expanded.
  struct Part {
    TreePtr tree;
    int64_t values = 1;
    int height = 0;
    bool is_merge_key = false;
  };

  // A list or mapping that is still being read.
  struct Container {
    Tree tree;
    YAML::anchor_t anchor = YAML::NullAnchor;
    int64_t values = 1;
    int height = 1;
    std::optional<Part> key{};
    std::map<std::string, int> key_lines{};
    std::vector<TreePtr> inherited{};
  };

  // A mapping's value counts as standing on the line of its key.
  Origin at(const YAML::Mark& mark) const {
    return !open_.empty() && open_.back().key ? open_.back().key->tree->origin : Origin{source_, mark.line + 1};
  }

  InputError error(const Origin& origin, std::string_view message) const {
    std::string path;
    for (const Container& container : open_) {
      if (container.key) {
        path = join_path(path, container.key->tree->text);
      } else if (container.tree.kind == Kind::list) {
        path = join_path(path, std::to_string(container.tree.children.size()));
      }
    }
    return InputError("{}: {}", origin.where(path), message);
  }

  InputError unknown_tag(const YAML::Mark& mark, const std::string& tag) const {
    return error(at(mark), tag == "!delete" ? "!delete stands alone, without a value"
                                            : fmt::format("unknown YAML tag '{}'; the only tag is !delete, and text "
                                                          "that starts with '!' needs quotes",
                                                          excerpt(tag)));
  }

  void check_depth(int height, const Origin& origin) const {
    if (std::ssize(open_) + height > limits::kNesting) {
      throw InputError("{}: the config is nested more than {} deep", origin.where(), limits::kNesting);
    }
  }

  void open(Kind kind, const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor) {
    if (!tag.empty() && tag != kPlainTag && tag != kQuotedTag) {
      throw unknown_tag(mark, tag);
    }
    check_depth(1, at(mark));
    open_.push_back({.tree = {.kind = kind, .origin = at(mark)}, .anchor = anchor});
  }

  void close() {
    Container done = std::move(open_.back());
    open_.pop_back();
    for (const TreePtr& parent : done.inherited) {
      for (const Tree::Child& child : parent->children) {
        if (done.key_lines.emplace(child.key, child.tree->origin.line).second) {
          done.tree.children.push_back(child);
        }
      }
    }
    add({share(std::move(done.tree)), done.values, done.height}, done.anchor);
  }

  void add(const Part& part, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) {
      anchors_.insert_or_assign(anchor, part);
    }
    if (open_.empty()) {
      set_root(part.tree);
      return;
    }
    Container& container = open_.back();
    if (container.tree.kind == Kind::map && !container.key) {
      add_key(container, part);
      return;
    }
    count(container, part);
    if (container.key) {
      add_entry(container, part.tree);
    } else if (part.tree->kind == Kind::deletion) {
      throw error(part.tree->origin, "!delete removes a key of a mapping; a list is replaced whole");
    } else {
      container.tree.children.push_back({std::to_string(container.tree.children.size()), part.tree});
    }
  }

  void set_root(const TreePtr& tree) {
    if (tree->kind == Kind::null) {
      return;
    }
    if (root_) {
      throw error(tree->origin, "a second YAML document starts here; a config is a single one");
    }
    root_ = tree;
  }

  void count(Container& container, const Part& part) {
    check_depth(part.height, part.tree->origin);
    container.height = std::max(container.height, part.height + 1);
    container.values += part.values;
    total_values_ += part.tree->children.size() + 1;
    // The total also counts each value once in its container.
    if (container.values > kMaxValues || total_values_ > 2 * kMaxValues) {
      throw InputError("{}: the config holds more than {} values when its aliases are expanded",
                       part.tree->origin.where(), kMaxValues);
    }
  }

  void add_key(Container& container, const Part& part) {
    const Tree& key = *part.tree;
    if (key.kind != Kind::text && key.kind != Kind::number && key.kind != Kind::boolean) {
      throw error(key.origin, fmt::format("expected a key, found {}{}", key.describe(),
                                          key.kind == Kind::null ? "; a key named null needs quotes" : kQuotingHint));
    }
    container.key = part;
    const auto [first, is_new] = container.key_lines.emplace(key.text, key.origin.line);
    if (!is_new) {
      throw error(key.origin, fmt::format("repeated key; it is already set on line {}{}", first->second,
                                          key.text.ends_with(')') ? kQuotingHint : ""));
    }
  }

  void add_entry(Container& container, const TreePtr& value) {
    if (!container.key->is_merge_key) {
      container.tree.children.push_back({container.key->tree->text, value});
    } else if (value->kind == Kind::list) {
      for (const Tree::Child& item : value->children) {
        inherit(container, item.tree);
      }
    } else {
      inherit(container, value);
    }
    container.key.reset();
  }

  void inherit(Container& container, const TreePtr& parent) {
    if (parent->kind != Kind::map) {
      throw error(parent->origin, fmt::format("expected a mapping to merge, found {}", parent->describe()));
    }
    container.inherited.push_back(parent);
  }

  std::shared_ptr<const Source> source_;
  const YamlEscapes& escapes_;
  std::vector<Container> open_;
  std::map<YAML::anchor_t, Part> anchors_;
  int64_t total_values_ = 0;
  TreePtr root_;
};

// UTF-8 without a byte order mark, and with \n at the end of every line.
std::string clean_text(std::string_view bytes, const std::shared_ptr<const Source>& source) {
  if (bytes.starts_with("\xef\xbb\xbf")) {
    bytes.remove_prefix(3);
  }
  const size_t invalid = find_invalid_utf8(bytes);
  Origin origin{source};
  std::string text;
  for (size_t i = 0; i < bytes.size(); ++i) {
    const auto byte = static_cast<unsigned char>(bytes[i]);
    if (i == invalid || (byte < 0x20 && byte != '\t' && byte != '\n' && byte != '\r')) {
      throw InputError("{}: byte 0x{:02x} is not UTF-8 text; save the config as UTF-8", origin.where(), byte);
    }
    if (bytes.substr(i, 2) != "\r\n") {
      text += byte == '\r' ? '\n' : bytes[i];
      origin.line += text.back() == '\n' ? 1 : 0;
    }
  }
  return text.ends_with('\n') ? text : text + '\n';
}

std::string_view syntax_hint(const std::string& text, int line_number) {
  std::istringstream lines(text);
  std::string line;
  for (int i = 0; i < line_number; ++i) {
    std::getline(lines, line);
  }
  if (text.find(":\u00a0") != std::string::npos) {
    return "; a colon in the file is followed by a no-break space, where YAML needs a plain one";
  }
  if (line.find("${") != std::string::npos || line.find_first_of("?(") != std::string::npos) {
    return kQuotingHint;
  }
  return line.find('\t') < line.find_first_not_of(" \t") ? "; indent with spaces, not tabs" : "";
}

}  // namespace

TreePtr read_yaml(std::string_view bytes, const std::shared_ptr<const Source>& source) {
  const std::string text = clean_text(bytes, source);
  YamlEscapes escapes;
  // Without an end marker, the parser overlooks a tag or an open quote at the very end.
  std::istringstream stream(escapes.prepare(text) + "...\n");
  TreeBuilder builder(source, escapes);
  try {
    YAML::Parser parser(stream);
    // The parser reports a stray comma as endlessly many empty documents.
    for (int documents = 0; parser.HandleNextDocument(builder); ++documents) {
      if (documents > 1) {
        throw InputError("{}: not YAML: stray text after the end of the document", source->name);
      }
    }
  } catch (const YAML::Exception& failure) {
    const Origin origin{source, std::clamp<int>(failure.mark.line + 1, 1, std::ranges::count(text, '\n'))};
    const std::string reason = failure.msg == YAML::ErrorMsg::DOC_IN_SCALAR ? "a quote is never closed" : failure.msg;
    throw InputError("{}: not YAML: {}{}", origin.where(), excerpt(reason, 200), syntax_hint(text, origin.line));
  }
  return builder.result();
}

}  // namespace rtrain::config
