// The reports that are JSON or hold it. They share a file because the library is slow to compile.
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "braze/profiler/page.h"
#include "braze/profiler/report.h"

namespace braze {
namespace {

using Json = nlohmann::ordered_json;

Json or_null(std::optional<double> value) { return value ? Json(*value) : Json(); }
Json known_or_null(double limit) { return limit > 0 ? Json(limit) : Json(); }

Json texts(const std::vector<std::string>& names) {
  Json list = Json::array();
  for (const std::string& name : names) list.push_back(as_unicode(name));
  return list;
}

Json describe(const ProfiledLaunch& launch, const Cost& cost, const Profile& profile) {
  const Rates rates = rates_of(cost, profile.limits);
  return {{"name", as_unicode(launch.name)},
          {"backend", as_unicode(launch.backend)},
          {"writes", launch.result},
          {"time_us", cost.microseconds},
          {"share", profile.share_of(cost)},
          {"bytes", static_cast<int64_t>(cost.bytes)},
          {"flops", static_cast<int64_t>(cost.flops)},
          {"unit", kUnitNames[static_cast<size_t>(cost.unit)]},
          {"bytes_per_second", or_null(rates.bytes_per_second)},
          {"flops_per_second", or_null(rates.flops_per_second)},
          {"of_bandwidth_limit", or_null(rates.of_bandwidth)},
          {"of_flops_limit", or_null(rates.of_flops)}};
}

Json describe_launch(const Profile& profile, size_t index) {
  const ProfiledLaunch& launch = profile.launches[index];
  const LaunchTime& time = profile.timeline.launches[index];
  Json kernels = Json::array();
  for (const DeviceKernel& kernel : launch.kernels) {
    kernels.push_back({{"name", as_unicode(kernel.name)},
                       {"blocks", kernel.blocks},
                       {"threads", kernel.threads},
                       {"registers", kernel.registers},
                       {"shared_bytes", kernel.shared_bytes}});
  }
  Json described = describe(launch, launch.cost, profile);
  described.update({{"index", index},
                    {"kind", launch.kind},
                    {"ran", time.activities != 0},
                    {"start_us", time.start},
                    {"duration_us", time.duration},
                    {"gap_us", time.gap},
                    {"overlap_us", time.overlap},
                    {"quartiles_us", {time.own_low, time.own_high}},
                    {"nodes", texts(launch.nodes)},
                    {"reason", as_unicode(launch.reason)},
                    {"kernels", kernels}});
  return described;
}

Json summarize(const Profile& profile) {
  const Timeline& timeline = profile.timeline;
  Json dims = Json::object();
  for (const auto& [name, value] : profile.dims) dims[as_unicode(name)] = value;
  Json flops = Json::object();
  for (size_t i = 0; i < kUnitNames.size(); ++i)
    flops[kUnitNames[i]] = known_or_null(profile.limits.flops_per_second[i]);
  return {{"target", profile.target},
          {"device", as_unicode(profile.device)},
          {"dims", dims},
          {"method", profile.method},
          {"method_text", describe_method(profile)},
          {"replays", timeline.replays},
          {"notes", texts(profile.notes)},
          {"total_us", timeline.total()},
          {"launches_us", timeline.durations},
          {"gaps_us", timeline.gaps},
          {"overlap_us", timeline.overlaps},
          {"median_replay_us", timeline.median_span},
          {"unprofiled_us", profile.unprofiled.median},
          {"limits",
           {{"bytes_per_second", known_or_null(profile.limits.bytes_per_second)},
            {"flops_per_second", flops},
            {"source", profile.limits.source}}}};
}

Json to_json(const Profile& profile) {
  Json report = summarize(profile);
  report["kinds"] = Json::array();
  report["launches"] = Json::array();
  for (const LaunchKind& kind : profile.kinds) {
    Json described = describe(profile.launches[kind.launches.front()], kind.cost, profile);
    described["where"] = as_unicode(kind.where);
    described["launches"] = kind.launches;
    report["kinds"].push_back(std::move(described));
  }
  for (size_t i = 0; i < profile.launches.size(); ++i) report["launches"].push_back(describe_launch(profile, i));
  return report;
}

// Perfetto drops a slice that overlaps another on its track without nesting, so whole spans get as many tracks as they
// need, and times are whole nanoseconds, as it keeps them.
class TraceEvents {
 public:
  static constexpr int kLaunches = 1;
  static constexpr int kGaps = 2;

  explicit TraceEvents(const std::string& device) {
    events_.push_back({{"ph", "M"}, {"name", "process_name"}, {"pid", 1}, {"args", {{"name", "braze on " + device}}}});
    name_track(kLaunches, "launches");
    name_track(kGaps, "gaps");
  }

  void add(int track, const Json& name, double start, double end, const Json& details) {
    const double first = std::round(start * 1e3);
    const double length = std::round(end * 1e3) - first;
    events_.push_back({{"ph", "X"},
                       {"name", name},
                       {"cat", "braze"},
                       {"pid", 1},
                       {"tid", track},
                       {"ts", first / 1e3},
                       {"dur", length / 1e3},
                       {"args", details}});
  }

  int span_track(double start, double end) {
    const auto lane =
        std::ranges::find_if(lane_ends_, [&](double busy) { return busy <= start + 1e-6; }) - lane_ends_.begin();
    const int track = kGaps + 1 + static_cast<int>(lane);
    if (lane == std::ssize(lane_ends_)) {
      lane_ends_.emplace_back();
      name_track(track, "with their waits");
    }
    lane_ends_[lane] = end;
    return track;
  }

  const Json& events() const { return events_; }

 private:
  void name_track(int track, const char* name) {
    events_.push_back({{"ph", "M"}, {"name", "thread_name"}, {"pid", 1}, {"tid", track}, {"args", {{"name", name}}}});
  }

  Json events_ = Json::array();
  std::vector<double> lane_ends_;
};

}  // namespace

std::string profile_as_json(const Profile& profile) { return to_json(profile).dump(2); }

std::string profile_as_trace(const Profile& profile) {
  TraceEvents trace(as_unicode(profile.device));
  for (size_t i = 0; i < profile.launches.size(); ++i) {
    const LaunchTime& time = profile.timeline.launches[i];
    if (time.activities == 0) continue;
    const Json details = describe_launch(profile, i);
    const Json index{{"index", i}};
    const double end = time.start + time.duration;
    trace.add(TraceEvents::kLaunches, details["name"], time.start + time.overlap, end, details);
    if (time.gap > 0) trace.add(TraceEvents::kGaps, "gap", time.start - time.gap, time.start, index);
    if (profile.timeline.overlaps > 0)
      trace.add(trace.span_track(time.start, end), details["name"], time.start, end, index);
  }
  return Json{{"traceEvents", trace.events()}, {"displayTimeUnit", "ns"}, {"otherData", summarize(profile)}}.dump();
}

std::string profile_as_html(const Profile& profile) {
  // A '<' can only be within a string, and without any, nothing can end the script element or open a comment in it.
  std::string data;
  for (const char c : to_json(profile).dump()) data += c == '<' ? std::string("\\u003c") : std::string(1, c);
  std::string page(page_template());
  return page.replace(page.find(kPageData), kPageData.size(), data);
}

}  // namespace braze
