#include "formats/tables.h"

#include <arrow/array.h>
#include <arrow/buffer.h>
#include <arrow/csv/options.h>
#include <arrow/csv/parser.h>
#include <arrow/io/file.h>
#include <arrow/memory_pool.h>
#include <arrow/scalar.h>
#include <arrow/table.h>
#include <parquet/arrow/reader.h>
#include <parquet/file_reader.h>

#include <algorithm>
#include <limits>

#include "base/error.h"

// Arrow and its libraries are slow to load, so this is an optional part and not in the executable.
namespace rtrain {
namespace {

void require_ok(const arrow::Status& status, const Path& file) {
  if (!status.ok()) {
    throw InputError("{}: {}", file, status.message());
  }
}

template <typename T>
T value_of(arrow::Result<T> result, const Path& file) {
  require_ok(result.status(), file);
  return std::move(result).ValueUnsafe();
}

class ArrowParquetFile final : public ParquetFile {
 public:
  explicit ArrowParquetFile(const Path& file)
      : file_(file),
        reader_(value_of(parquet::arrow::OpenFile(value_of(arrow::io::ReadableFile::Open(file.string()), file),
                                                  arrow::system_memory_pool()),
                         file)),
        facts_(reader_->parquet_reader()->metadata()) {}

  std::vector<std::string> columns() const override {
    std::vector<std::string> names(facts_->num_columns());
    for (int i = 0; i < facts_->num_columns(); ++i) {
      names[i] = facts_->schema()->Column(i)->path()->ToDotString();
    }
    return names;
  }

  std::vector<int64_t> groups() const override {
    std::vector<int64_t> sizes(facts_->num_row_groups());
    for (int i = 0; i < facts_->num_row_groups(); ++i) {
      sizes[i] = facts_->RowGroup(i)->num_rows();
    }
    return sizes;
  }

  std::vector<std::optional<std::string>> read(const std::string& column, int group) override {
    const std::shared_ptr<arrow::Table> table =
        value_of(reader_->ReadRowGroup(group, {facts_->schema()->ColumnIndex(column)}), file_);
    std::vector<std::optional<std::string>> values;
    for (const std::shared_ptr<arrow::Array>& chunk : table->column(0)->chunks()) {
      for (int64_t row = 0; row < chunk->length(); ++row) {
        values.push_back(text_of(value_of(chunk->GetScalar(row), file_), column));
      }
    }
    if (std::ssize(values) != facts_->RowGroup(group)->num_rows()) {
      throw InputError("{}: row group {} lacks rows of the column '{}'", file_, group, column);
    }
    return values;
  }

 private:
  std::optional<std::string> text_of(std::shared_ptr<arrow::Scalar> value, const std::string& column) const {
    // Only the one field of a struct has been read.
    while (value->is_valid &&
           (value->type->id() == arrow::Type::STRUCT || value->type->id() == arrow::Type::DICTIONARY)) {
      value = value->type->id() == arrow::Type::STRUCT
                  ? static_cast<const arrow::StructScalar&>(*value).value.at(0)
                  : value_of(static_cast<const arrow::DictionaryScalar&>(*value).GetEncodedValue(), file_);
    }
    if (!value->is_valid) {
      return std::nullopt;
    }
    if (const auto* bytes = dynamic_cast<const arrow::BaseBinaryScalar*>(value.get())) {
      return std::string(bytes->view());
    }
    if (!arrow::is_numeric(value->type->id())) {
      throw InputError("{}: the column '{}' holds {}, not texts, bytes or numbers", file_, column,
                       value->type->ToString());
    }
    return value->ToString();
  }

  Path file_;
  std::unique_ptr<parquet::arrow::FileReader> reader_;
  std::shared_ptr<parquet::FileMetaData> facts_;
};

std::unique_ptr<ParquetFile> open_parquet(const Path& file) { return std::make_unique<ArrowParquetFile>(file); }

void scan_csv(const std::string& text, const Path& name, const RowVisitor& visit) {
  arrow::csv::ParseOptions options = arrow::csv::ParseOptions::Defaults();
  options.newlines_in_values = true;
  // The parser counts rows, so a row's line is found by looking for its text.
  const auto line_at = [&](size_t offset) {
    return 1 + std::count(text.begin(), text.begin() + int64_t(offset), '\n');
  };
  options.invalid_row_handler = [&](const arrow::csv::InvalidRow& row) {
    if (row.text.find_first_not_of(" \t\r\n") == std::string_view::npos) {
      return arrow::csv::InvalidRowResult::Skip;
    }
    throw InputError("{}:{}: has {} columns, but the header has {}; {}", name,
                     line_at(std::min(text.find(row.text), text.size())), row.actual_columns, row.expected_columns,
                     row.expected_columns == 1 ? "the first line must name the columns, with commas between"
                                               : "put a text with a comma in quotes");
  };
  arrow::csv::BlockParser parser(arrow::system_memory_pool(), options, /*num_cols=*/-1, /*first_row=*/1,
                                 std::numeric_limits<int32_t>::max());
  uint32_t used = 0;
  require_ok(parser.ParseFinal(text, &used), name);

  std::vector<std::vector<std::string>> rows(parser.num_rows());
  for (int32_t column = 0; column < parser.num_cols(); ++column) {
    auto row = rows.begin();
    const auto take = [&](const uint8_t* data, uint32_t size, bool /*quoted*/) {
      row++->emplace_back(data, data + size);
      return arrow::Status::OK();
    };
    require_ok(parser.VisitColumn(column, take), name);
  }
  int64_t line = 1;
  size_t offset = 0;
  const auto pass_line = [&] {
    offset = std::min(text.find('\n', offset), text.size() - 1) + 1;
    ++line;
  };
  for (const std::vector<std::string>& fields : rows) {
    while (text.find_first_not_of(" \t\r", offset) == text.find('\n', offset) && offset < text.size()) {
      pass_line();
    }
    const int64_t first_line = line;
    for (const std::string& field : fields) {
      for (int64_t breaks = std::ranges::count(field, '\n'); breaks > 0; --breaks) {
        pass_line();
      }
    }
    // Only a quote that is never closed takes the last line end into its field.
    if (offset == text.size()) {
      throw InputError("{}:{}: a quote is never closed", name, first_line);
    }
    pass_line();
    visit(fields, first_line);
  }
}

}  // namespace

extern "C" const ArrowReaders rtrain_arrow_readers{open_parquet, scan_csv};

}  // namespace rtrain
