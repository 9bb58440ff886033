#include <algorithm>

#include "braze/plan/inspect.h"
#include "braze/profiler/report.h"
#include "braze/support/text.h"

namespace braze {
namespace {

using Row = std::vector<std::string>;

std::string shown(std::string_view name) { return printable(as_unicode(name)); }

// `alignment` has a '<' or a '>' for each column but the last, which holds the user's names and isn't padded.
std::string lay_out(const std::vector<Row>& rows, std::string_view alignment) {
  std::vector<size_t> widths(alignment.size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < widths.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t i = 0; i < widths.size(); ++i) {
      const std::string padding(widths[i] - row[i].size(), ' ');
      text += (alignment[i] == '<' ? row[i] + padding : padding + row[i]) + "  ";
    }
    text += row.back();
    if (row.back().empty()) text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string tenths(double value) { return fmt::format("{:.1f}", value); }
std::string tenths_unless_none(double value) { return value < 0.05 ? "" : tenths(value); }

std::string scaled(std::optional<double> value, double unit) {
  if (!value) return "-";
  return fmt::format("{:.{}f}", *value / unit, *value / unit < 100 ? 1 : 0);
}

std::string percent(std::optional<double> part) { return part ? fmt::format("{:.0f}%", 100 * *part) : "-"; }

// The first, and as many more as fit a line.
std::string some_nodes(const std::vector<std::string>& nodes) {
  constexpr size_t kWidth = 72;
  std::string text;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const std::string name = shown(nodes[i]);
    if (i > 0 && text.size() + name.size() > kWidth) return fmt::format("{} and {} more", text, nodes.size() - i);
    text += (i > 0 ? ", " : "") + name;
  }
  return text;
}

class Report {
 public:
  explicit Report(const Profile& profile)
      : profile_(profile),
        flops_unit_(profile.method == "clock" ? 1e9 : 1e12),
        flops_name_(profile.method == "clock" ? "GFLOP/s" : "TFLOP/s") {}

  std::string summary() const {
    const Timeline& timeline = profile_.timeline;
    std::string text =
        fmt::format("{} a run{}{}, on {}\n", format_time(timeline.total()), profile_.dims.empty() ? "" : " at ",
                    as_unicode(to_string(profile_.dims)), profile_.device);
    text += fmt::format("total       {} launches {} + gaps {} - overlap {}\n", profile_.launches.size(),
                        format_time(timeline.durations), format_time(timeline.gaps), format_time(timeline.overlaps));
    text +=
        fmt::format("unprofiled  {}, as `braze bench` times it; the total is {:+.1f}% from that\n",
                    format_time(profile_.unprofiled.median), 100 * (timeline.total() / profile_.unprofiled.median - 1));
    text += fmt::format("method      medians by {}\n", describe_method(profile_));
    text += fmt::format("limits      {}\n            {}\n", limits(), profile_.limits.source);
    for (const std::string& note : profile_.notes) text += fmt::format("note        {}\n", shown(note));
    return text;
  }

  std::string kinds() const {
    std::vector<Row> rows{{"share", "total us", "count", "each us", "kind", "backend", "writes", "GB/s", "limit",
                           flops_name_, "limit", "where"}};
    for (const LaunchKind& kind : profile_.kinds) {
      const ProfiledLaunch& first = profile_.launches[kind.launches.front()];
      const double each = kind.cost.microseconds / static_cast<double>(kind.launches.size());
      rows.push_back(with_rates({share(kind.cost), tenths(kind.cost.microseconds), std::to_string(kind.launches.size()),
                                 tenths(each), shown(first.name), shown(first.backend), first.result},
                                kind.cost, shown(kind.where)));
    }
    return lay_out(rows, ">>>><<<>>>>");
  }

  std::string launches() const {
    std::vector<Row> rows{{"#", "share", "time us", "gap", "overlap", "launch", "backend", "GB/s", "limit", flops_name_,
                           "limit", "nodes"}};
    for (size_t i = 0; i < profile_.launches.size(); ++i) {
      const ProfiledLaunch& launch = profile_.launches[i];
      const LaunchTime& time = profile_.timeline.launches[i];
      rows.push_back(with_rates(
          {std::to_string(i), share(launch.cost), time.activities == 0 ? "no work" : tenths(time.own()),
           tenths_unless_none(time.gap), tenths_unless_none(time.overlap), shown(launch.name), shown(launch.backend)},
          launch.cost, some_nodes(launch.nodes)));
    }
    return lay_out(rows, ">>>>><<>>>>");
  }

 private:
  std::string share(const Cost& cost) const { return tenths(100 * profile_.share_of(cost)) + "%"; }

  Row with_rates(Row row, const Cost& cost, const std::string& names) const {
    const Rates rates = rates_of(cost, profile_.limits);
    row.insert(row.end(), {scaled(rates.bytes_per_second, 1e9), percent(rates.of_bandwidth),
                           scaled(rates.flops_per_second, flops_unit_), percent(rates.of_flops), names});
    return row;
  }

  std::string limits() const {
    std::string text = scaled(profile_.limits.bytes_per_second, 1e9) + " GB/s";
    for (size_t i = 0; i < kUnitNames.size(); ++i) {
      const double rate = profile_.limits.flops_per_second[i];
      const auto uses = [&](const LaunchKind& kind) { return kind.cost.unit == static_cast<Unit>(i); };
      if (rate == 0 || std::ranges::none_of(profile_.kinds, uses)) continue;
      text += fmt::format(", {} {} {}", scaled(rate, flops_unit_), flops_name_, kUnitNames[i]);
    }
    return text;
  }

  const Profile& profile_;
  double flops_unit_;
  std::string flops_name_;
};

}  // namespace

std::string profile_as_text(const Profile& profile) {
  const Report report(profile);
  return report.summary() + "\n" + report.kinds() + "\n" + report.launches();
}

}  // namespace braze
