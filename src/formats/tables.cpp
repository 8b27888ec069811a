#include "formats/tables.h"

#include <ranges>

#include "base/input_files.h"
#include "base/letters.h"
#include "base/located.h"
#include "base/optional_part.h"
#include "base/text.h"
#include "formats/file_kind.h"
#include "formats/line_scanner.h"
#include "formats/random_access_file.h"

namespace rtrain {
namespace {

const ArrowReaders& arrow_readers(const Path& file) {
  return *static_cast<const ArrowReaders*>(
      located([&] { return file; }, [] { return symbol_of_part("arrow", "rtrain_arrow_readers"); }));
}

void scan_tab_separated(const Path& file, const RowVisitor& visit) {
  int64_t number = 0;
  size_t columns = 0;
  scan_lines(file, [&](std::string_view line, int64_t /*offset*/) {
    ++number;
    if (trim(line).empty()) {
      return;
    }
    std::vector<std::string> fields;
    for (const auto& field : std::views::split(without_line_end(line), '\t')) {
      fields.emplace_back(field.begin(), field.end());
    }
    if (columns == 0 && line.starts_with('"')) {
      throw InputError("{}:{}: quotes are ordinary text in a .tsv file; save it without them, or as .csv", file,
                       number);
    }
    columns = columns == 0 ? fields.size() : columns;
    if (fields.size() > columns) {
      throw InputError("{}:{}: has {} columns, but the header has {}", file, number, fields.size(), columns);
    }
    // Editors remove the tabs before empty last columns.
    fields.resize(columns);
    visit(fields, number);
  });
}

}  // namespace

std::string ending_of(const Path& file) {
  return to_lower_case(replace_invalid_utf8((file.extension() == ".gz" ? file.stem() : file).extension().native()));
}

void scan_rows(const Path& file, const RowVisitor& visit) {
  if (ending_of(file) != ".csv") {
    scan_tab_separated(file, visit);
    return;
  }
  std::string text;
  scan_lines(file, [&](std::string_view line, int64_t /*offset*/) { text.append(without_line_end(line)) += '\n'; });
  if (!trim(text).empty()) {
    arrow_readers(file).scan_csv(text, file, visit);
  }
}

std::unique_ptr<ParquetFile> ParquetFile::open(const Path& file) {
  // It refuses anything but a regular file.
  FileVersion::of(file);
  refuse_other_kind(file, "a Parquet table");
  note_input_file(file);
  return arrow_readers(file).open_parquet(file);
}

}  // namespace rtrain
