#include "report/chart.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>

namespace rtrain {
namespace {

using Point = Curve::Point;

constexpr double kWidth = 420;
constexpr double kHeight = 240;
constexpr double kLeft = 54;
constexpr double kRight = kWidth - 16;
constexpr double kTop = 10;
constexpr double kBottom = kHeight - 24;

constexpr int kColours = 8;
constexpr int kDashStyles = 4;
constexpr int kTicks = 6;
constexpr double kLogScaleRatio = 20;
constexpr size_t kMaxDottedPoints = 40;

struct Range {
  double low = std::numeric_limits<double>::infinity();
  double high = -std::numeric_limits<double>::infinity();

  // Bounded, so that differences stay finite.
  void include(double value) {
    low = std::min(low, std::clamp(value, -1e300, 1e300));
    high = std::max(high, std::clamp(value, -1e300, 1e300));
  }
  bool empty() const { return low > high; }
};

// The smallest of 1, 2, 5, 10, 20 ... (or a tenth of them, and so on) that is at least `least`.
double round_step(double least) {
  const double unit = std::pow(10.0, std::floor(std::log10(least)));
  return unit * (least <= unit ? 1 : least <= 2 * unit ? 2 : least <= 5 * unit ? 5 : 10);
}

// Maps values to the pixels from `start` to `end`.
struct Axis {
  Range range;
  double start = 0;
  double end = 0;
  bool logarithmic = false;
  double least_step = 0;

  double pixel(double value) const {
    const auto scaled = [&](double x) { return logarithmic ? std::log(x) : x; };
    const double inside = std::clamp(value, range.low, range.high);
    return std::lerp(start, end, (scaled(inside) - scaled(range.low)) / (scaled(range.high) - scaled(range.low)));
  }

  std::vector<double> ticks() const {
    std::vector<double> values = logarithmic ? logarithmic_ticks() : linear_ticks();
    std::erase_if(values, [&](double value) { return value < range.low || value > range.high; });
    return values;
  }

  std::vector<double> linear_ticks() const {
    const double step = std::max(least_step, round_step((range.high - range.low) / kTicks));
    std::vector<double> values;
    for (int i = 0; i <= kTicks + 1; ++i) {
      values.push_back((std::floor(range.low / step) + i) * step);
    }
    return values;
  }

  std::vector<double> logarithmic_ticks() const {
    const int first = static_cast<int>(std::floor(std::log10(range.low)));
    const int last = static_cast<int>(std::floor(std::log10(range.high)));
    std::vector<double> values;
    for (int exponent = first; exponent <= last; exponent += 1 + (last - first) / kTicks) {
      values.push_back(std::pow(10.0, exponent));
      if (last - first <= 3) {
        values.push_back(3 * std::pow(10.0, exponent));
      }
    }
    return values;
  }
};

Axis horizontal_axis(Range range) {
  if (range.high - range.low < 1) {
    range = {std::max(range.low - 1, 0.0), std::max(range.high, 0.0) + 1};
  }
  return {.range = range, .start = kLeft, .end = kRight, .least_step = 1};
}

Axis vertical_axis(Range range, bool from_zero) {
  if (from_zero || range.empty()) {
    range.include(0);
  }
  if (range.low > 1e-300 && range.high > kLogScaleRatio * range.low) {
    return {.range = {range.low / 1.15, range.high * 1.15}, .start = kBottom, .end = kTop, .logarithmic = true};
  }
  // A flat line still needs ticks that differ in their first four digits.
  const double size = std::max(std::abs(range.low), std::abs(range.high));
  const double margin = size < 1e-300 ? 1 : std::max(0.05 * (range.high - range.low), 0.005 * size);
  const double low = range.low >= 0 ? std::max(range.low - margin, 0.0) : range.low - margin;
  return {.range = {low, range.high + margin}, .start = kBottom, .end = kTop};
}

class Canvas {
 public:
  Canvas(const Axis& x, const Axis& y) : x_(x), y_(y) {}

  Html grid() const {
    Html result;
    for (const double tick : y_.ticks()) {
      result += html(R"(<path class="grid" d="M{0} {1:.1f}H{2}"/><text class="y" x="{3}" y="{1:.1f}">{4}</text>)",
                     kLeft, y_.pixel(tick), kRight, kLeft - 6, short_number(tick));
    }
    for (const double tick : x_.ticks()) {
      result +=
          html(R"(<text class="x" x="{:.1f}" y="{}">{}</text>)", x_.pixel(tick), kBottom + 17, short_number(tick));
    }
    return result += html(R"(<path class="axis" d="M{} {}H{}"/>)", kLeft, kBottom, kRight);
  }

  Html line(const Chart::Line& line, size_t dashes) const {
    const std::vector<Point>& points = line.curve.points();
    return html(R"(<g class="{}" data-variant="{}" data-points="{}">{}<path class="line dash{}" d="{}"/>{}</g>)",
                run_classes(line.run), line.variant, readings(points), band(points), dashes % kDashStyles, path(points),
                marks(line));
  }

 private:
  std::string place(const Point& point, double y) const {
    return fmt::format("{:.1f} {:.1f}", x_.pixel(point.x()), y_.pixel(y));
  }

  std::string path(const std::vector<Point>& points) const {
    std::string commands;
    bool pen_is_down = false;
    for (const Point& point : points) {
      if (point.has_mean()) {
        commands += (pen_is_down ? "L" : "M") + place(point, point.mean());
      }
      pen_is_down = point.has_mean();
    }
    return commands;
  }

  // From the least to the greatest of the values that were joined, so that no spike is lost.
  Html band(std::vector<Point> points) const {
    std::erase_if(points, [](const Point& point) { return !point.has_mean(); });
    if (std::ranges::all_of(points, [](const Point& point) { return point.low == point.high; })) {
      return {};
    }
    std::string outline;
    for (const Point& point : points) {
      outline += place(point, point.high) + ' ';
    }
    for (const Point& point : std::views::reverse(points)) {
      outline += place(point, point.low) + ' ';
    }
    return html(R"(<polygon class="band" points="{}"/>)", outline);
  }

  Html marks(const Chart::Line& line) const {
    Html result;
    for (const Point& point : line.curve.points()) {
      if (point.has_non_finite) {
        result += html(R"(<path class="cross" d="M{:.1f} {}m-3 -3l6 6m0 -6l-6 6"/>)", x_.pixel(point.x()), kTop);
      }
      const bool is_best = line.best_x && *line.best_x >= point.first_x && *line.best_x <= point.last_x;
      if (point.has_mean() && (is_best || line.curve.points().size() <= kMaxDottedPoints)) {
        result += html(R"(<circle class="{}" cx="{:.1f}" cy="{:.1f}" r="{}"/>)", is_best ? "ring" : "dot",
                       x_.pixel(point.x()), y_.pixel(point.mean()), is_best ? 4 : 2);
      }
    }
    return result;
  }

  // What the page shows under the pointer: a pixel, and the texts of x and y there.
  std::string readings(const std::vector<Point>& points) const {
    std::string list;
    for (const Point& point : points) {
      const std::string x = point.first_x == point.last_x ? fmt::format("{:.0f}", point.first_x)
                                                          : fmt::format("{:.0f}–{:.0f}", point.first_x, point.last_x);
      list += fmt::format("{}{:.1f},{},{}", list.empty() ? "" : ";", x_.pixel(point.x()), x,
                          point.has_mean() ? short_number(point.mean()) : "not finite");
    }
    return list;
  }

  Axis x_;
  Axis y_;
};

Html legend(const std::vector<std::string>& variants) {
  Html result;
  for (size_t i = 0; i < variants.size(); ++i) {
    if (!variants[i].empty()) {
      result += html(R"(<span><svg viewBox="0 0 22 6"><path class="line dash{}" d="M0 3H22"/></svg>{}</span>)",
                     i % kDashStyles, variants[i]);
    }
  }
  return result;
}

}  // namespace

Html Chart::draw() const {
  Range xs;
  Range ys;
  std::vector<std::string> variants;
  for (const Line& line : lines) {
    if (std::ranges::count(variants, line.variant) == 0) {
      variants.push_back(line.variant);
    }
    for (const Point& point : line.curve.points()) {
      xs.include(point.first_x);
      xs.include(point.last_x);
      if (point.has_mean()) {
        ys.include(point.mean());
      }
    }
  }
  if (xs.empty()) {
    return {};
  }
  std::ranges::sort(variants);
  const Axis y_axis = vertical_axis(ys, from_zero);
  const Canvas canvas(horizontal_axis(xs), y_axis);
  Html picture = canvas.grid();
  for (const Line& line : lines) {
    picture += canvas.line(line, std::ranges::find(variants, line.variant) - variants.begin());
  }
  return html(R"(<figure data-x="{0}"><figcaption><b>{1}</b>{2}<span>{3}</span></figcaption>)"
              R"(<svg class="plot" viewBox="0 0 {4} {5}" role="img" aria-label="{1} by {0}">{6}</svg></figure>)"
              "\n",
              x_name, title, legend(variants), y_axis.logarithmic ? "log scale" : "", kWidth, kHeight, picture);
}

std::string run_classes(size_t run) { return fmt::format("run{} colour{}", run, run % kColours); }

std::string short_number(double number) {
  const double size = std::abs(number);
  if (size >= 9999.5 && size < 999'950) {
    return fmt::format("{:.4g}k", number / 1e3);
  }
  if (size >= 999'950 && size < 1e9) {
    return fmt::format("{:.4g}M", number / 1e6);
  }
  return fmt::format("{:.4g}", number);
}

}  // namespace rtrain
