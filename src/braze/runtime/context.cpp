#include "braze/runtime/context.h"

#include <algorithm>
#include <atomic>
#include <tuple>

#include "braze/runtime/signature.h"
#include "braze/support/arithmetic.h"
#include "braze/support/text.h"

namespace braze {
namespace {

// The shapes that a context keeps prepared, with their graphs.
constexpr size_t kMaxSchedules = 128;

int64_t byte_size(const TensorView& view) { return checked_multiply(element_count(view.extents), size_of(view.dtype)); }

void check_count(std::string_view role, size_t given, size_t wanted) {
  if (given != wanted) fail("{} {}s are given, but the model has {}. Give each, in order.", given, role, wanted);
}

void check_views(std::string_view role, std::span<const TensorView> views, std::span<const Port> ports,
                 std::span<const Extents> extents) {
  check_count(role, views.size(), ports.size());
  for (size_t i = 0; i < views.size(); ++i) {
    const TensorView& view = views[i];
    if (view.dtype != ports[i].type.dtype || !std::ranges::equal(view.extents, extents[i])) {
      fail("{} {} is {}[{}], but must be {}[{}]. Pass a tensor of that type and shape.", role, in_quotes(ports[i].name),
           name_of(view.dtype), join(view.extents), name_of(ports[i].type.dtype), join(extents[i]));
    }
    if (view.data == nullptr && byte_size(view) != 0) {
      fail("{} {} has a null address. Allocate it first.", role, in_quotes(ports[i].name));
    }
  }
}

std::string describe_fault(const EntryPoint& entry, const FaultSite& site, int64_t index, const SymbolValues* symbols) {
  const Dim extent = symbols != nullptr ? Dim(site.extent.evaluate(*symbols)) : site.extent;
  const std::string source = site.input >= 0 ? "input " + in_quotes(entry.inputs[site.input].name) : "the inputs";
  return fmt::format("index {} is out of range for {}, whose axis has {} entries. Check the values of {}.", index,
                     printable(site.what), printable(extent.str()), source);
}

std::shared_ptr<const KvCache> cache_for(const Executable& executable, const EntryPoint& entry) {
  for (const Bucket& bucket : entry.buckets) {
    const auto state = std::ranges::find(bucket.buffers, Buffer::Space::kState, &Buffer::space);
    if (state == bucket.buffers.end()) continue;
    const TensorType& type = executable.artifact->plan().states.at(state->index).type;
    if (!type.shape.at(0).is_constant())
      fail("the entry point {} needs a KvCache. Give it one.", in_quotes(entry.name));
    return std::make_shared<KvCache>(executable, type.shape.at(0).value());
  }
  return nullptr;
}

}  // namespace

std::vector<TensorView> views_of(const std::vector<Tensor>& tensors) {
  std::vector<TensorView> views;
  for (const Tensor& tensor : tensors) {
    views.push_back({const_cast<std::byte*>(tensor.data()), tensor.dtype(), tensor.extents()});
  }
  return views;
}

Context::Context(std::shared_ptr<const Executable> executable, const EntryPoint& entry,
                 std::shared_ptr<const KvCache> cache)
    : executable_(std::move(executable)),
      entry_(entry),
      cache_(cache ? std::move(cache) : cache_for(*executable_, entry)),
      faults_(executable_->device.allocate_shared(std::ssize(entry.fault_sites) * int64_t{sizeof(Fault)})),
      addresses_(entry.inputs.size() + entry.outputs.size()),
      queue_(executable_->device.make_queue()) {}

std::vector<Tensor> Context::run(std::span<const Tensor> inputs) {
  check_count("input", inputs.size(), entry_.inputs.size());
  std::vector<Tensor> converted(inputs.begin(), inputs.end());
  Schedule& schedule = schedule_for(views_of(converted));
  for (size_t i = 0; i < inputs.size(); ++i) converted[i] = convert_input(entry_.inputs[i], inputs[i]);
  std::vector<Tensor> outputs;
  for (size_t i = 0; i < entry_.outputs.size(); ++i) {
    outputs.emplace_back(entry_.outputs[i].type.dtype, schedule.output_extents()[i]);
  }
  submit(schedule, views_of(converted), views_of(outputs), executable_->device.is_gpu(), own_stream());
  synchronize();
  return outputs;
}

void Context::enqueue(std::span<const TensorView> inputs, std::span<const TensorView> outputs, Stream stream) {
  Schedule& schedule = schedule_for(inputs);
  check_views("input", inputs, entry_.inputs, schedule.input_extents());
  check_views("output", outputs, entry_.outputs, schedule.output_extents());
  submit(schedule, inputs, outputs, false, stream);
}

void Context::synchronize() {
  queue_->synchronize();
  check_faults();
  suspect_ = nullptr;
  has_many_suspects_ = false;
}

void Context::poison_arena() {
  const std::vector<std::byte> poison(static_cast<size_t>(workspace_.bytes), std::byte{0xFF});
  queue_->upload(workspace_.memory.get(), poison);
}

void Context::check_faults() {
  const auto is_raised = [](Fault& fault) { return std::atomic_ref(fault.raised).load() != 0; };
  if (std::ranges::none_of(faults(), is_raised)) return;
  // The kernel may be between its two writes, and later ones may add faults that follow from this one.
  queue_->synchronize();
  const auto site = std::ranges::find_if(faults(), is_raised) - faults().begin();
  const bool knows_shape = suspect_ != nullptr && !has_many_suspects_ && captured_.capture_id == 0;
  const std::string message = describe_fault(entry_, entry_.fault_sites[site], faults()[site].index,
                                             knows_shape ? &suspect_->symbols() : nullptr);
  std::ranges::fill(faults(), Fault());
  suspect_ = nullptr;
  has_many_suspects_ = false;
  throw Error(message);
}

Schedule& Context::schedule_for(std::span<const TensorView> inputs) {
  const auto found = std::ranges::find_if(schedules_, [&](const Schedule& schedule) {
    return std::ranges::equal(inputs, schedule.input_extents(), std::ranges::equal, &TensorView::extents);
  });
  if (found != schedules_.end()) {
    schedules_.splice(schedules_.begin(), schedules_, found);
    return *found;
  }
  std::vector<Extents> extents;
  for (const TensorView& input : inputs) extents.emplace_back(input.extents.begin(), input.extents.end());
  schedules_.emplace_front(*executable_, entry_, std::move(extents),
                           cache_ ? SymbolValues{{"pages", cache_->most_pages()}} : SymbolValues());
  ++counters_.shapes_prepared;
  if (schedules_.size() > kMaxSchedules) {
    has_many_suspects_ |= suspect_ == &schedules_.back();
    schedules_.pop_back();
  }
  return schedules_.front();
}

void Context::submit(Schedule& schedule, std::span<const TensorView> inputs, std::span<const TensorView> outputs,
                     bool on_host, Stream stream) {
  has_many_suspects_ |= suspect_ != nullptr && suspect_ != &schedule;
  suspect_ = &schedule;

  const auto view = [&](size_t i) -> const TensorView& {
    return i < inputs.size() ? inputs[i] : outputs[i - inputs.size()];
  };
  const auto is_staged = [&](size_t i) {
    return on_host || reinterpret_cast<uintptr_t>(view(i).data) % kBufferAlignment != 0;
  };
  const auto staged_bytes = [&](size_t i) { return is_staged(i) ? round_up(byte_size(view(i)), kArenaAlignment) : 0; };
  const auto inward = on_host ? Queue::Direction::kToDevice : Queue::Direction::kWithinDevice;
  const auto outward = on_host ? Queue::Direction::kToHost : Queue::Direction::kWithinDevice;

  const auto work = [&](Stream target) {
    int64_t bytes = schedule.arena_bytes();
    for (size_t i = 0; i < addresses_.size(); ++i) bytes = checked_add(bytes, staged_bytes(i));
    std::byte* const arena = queue_->capture_id() != 0 ? reserve_for_capture(bytes) : reserve(bytes);
    std::byte* spare = arena + schedule.arena_bytes();
    for (size_t i = 0; i < addresses_.size(); ++i) {
      addresses_[i] = is_staged(i) ? spare : static_cast<std::byte*>(view(i).data);
      spare += staged_bytes(i);
    }

    for (size_t i = 0; i < inputs.size(); ++i) {
      if (is_staged(i)) queue_->copy(addresses_[i], view(i).data, byte_size(view(i)), inward, target);
    }
    const std::span all(addresses_);
    const auto states = cache_ ? cache_->addresses() : std::span<std::byte* const>();
    schedule.run({all.first(inputs.size()), all.last(outputs.size()), arena, faults().data(), states}, *queue_, target,
                 counters_, observer_);
    for (size_t i = inputs.size(); i < addresses_.size(); ++i) {
      if (is_staged(i)) queue_->copy(view(i).data, addresses_[i], byte_size(view(i)), outward, target);
    }
  };
  queue_->submit(stream, std::cref(work));
}

std::byte* Context::reserve(int64_t bytes) {
  if (!workspace_.memory || bytes > workspace_.bytes) {
    // With room to spare, since each move of the arena costs a wait and all the recordings.
    const int64_t roomy = std::max(bytes, workspace_.bytes + workspace_.bytes / 4);
    queue_->synchronize();
    workspace_ = {};
    workspace_ = {executable_->device.allocate(roomy, "this shape's intermediate tensors"), roomy};
  }
  return workspace_.memory.get();
}

std::byte* Context::reserve_for_capture(int64_t bytes) {
  if (queue_->capture_id() != captured_.capture_id || bytes > captured_.bytes) {
    const Memory memory = executable_->device.allocate(bytes, "a captured run's intermediate tensors");
    using Needs = std::tuple<std::shared_ptr<const Executable>, Memory, Memory, std::shared_ptr<const KvCache>>;
    queue_->attach_to_capture(std::make_shared<Needs>(executable_, memory, faults_, cache_));
    captured_ = {Memory(Memory(), memory.get()), bytes, queue_->capture_id()};
  }
  return captured_.memory.get();
}

std::span<Fault> Context::faults() const {
  return {reinterpret_cast<Fault*>(faults_.get()), entry_.fault_sites.size()};
}

}  // namespace braze
