#include "braze/profiler/timeline.h"

#include <algorithm>
#include <optional>

#include "braze/support/error.h"

namespace braze {
namespace {

double quantile(std::vector<double> values, double fraction) {
  std::ranges::sort(values);
  const double position = fraction * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(position);
  const size_t above = std::min(below + 1, values.size() - 1);
  return values[below] + (values[above] - values[below]) * (position - static_cast<double>(below));
}

std::vector<LaunchTime> times_of(const Replay& replay, int launches) {
  std::vector<LaunchTime> times(launches);
  std::vector<double> ends(launches);
  for (const Activity& activity : replay) {
    BRAZE_ASSERT(activity.launch >= 0 && activity.launch < launches && activity.start <= activity.end);
    LaunchTime& time = times[activity.launch];
    const bool is_first = time.activities++ == 0;
    time.start = is_first ? activity.start : std::min(time.start, activity.start);
    ends[activity.launch] = is_first ? activity.end : std::max(ends[activity.launch], activity.end);
  }
  std::optional<double> busy_until;
  for (int i = 0; i < launches; ++i) {
    LaunchTime& time = times[i];
    if (time.activities == 0) continue;
    const double before = busy_until.value_or(time.start);
    time.duration = ends[i] - time.start;
    time.gap = std::max(time.start - before, 0.0);
    time.overlap = std::clamp(before - time.start, 0.0, time.duration);
    busy_until = std::max(before, ends[i]);
  }
  return times;
}

}  // namespace

Timeline make_timeline(std::span<const Replay> replays, int launches) {
  BRAZE_ASSERT(!replays.empty());
  std::vector<std::vector<LaunchTime>> times;
  std::vector<double> spans;
  for (const Replay& replay : replays) {
    double& span = spans.emplace_back();
    for (const LaunchTime& time : times.emplace_back(times_of(replay, launches))) span += time.gap + time.own();
  }

  Timeline timeline{.replays = std::ssize(replays), .median_span = quantile(spans, 0.5)};
  for (int i = 0; i < launches; ++i) {
    LaunchTime& time = timeline.launches.emplace_back();
    time.activities = times.front()[i].activities;
    if (time.activities == 0) continue;
    std::vector<double> owns;
    std::vector<double> leads;  // one series, so that no launch has both a gap and an overlap
    for (const std::vector<LaunchTime>& replay : times) {
      owns.push_back(replay[i].own());
      leads.push_back(replay[i].gap - replay[i].overlap);
    }
    const double lead = std::max(quantile(leads, 0.5), -timeline.total());
    time.start = timeline.total() + lead;
    time.gap = std::max(0.0, lead);
    time.overlap = std::max(0.0, -lead);
    time.duration = quantile(owns, 0.5) + time.overlap;
    time.own_low = quantile(owns, 0.25);
    time.own_high = quantile(owns, 0.75);
    timeline.durations += time.duration;
    timeline.gaps += time.gap;
    timeline.overlaps += time.overlap;
  }
  return timeline;
}

}  // namespace braze
