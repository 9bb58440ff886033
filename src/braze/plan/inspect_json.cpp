#include <nlohmann/json.hpp>

#include "braze/plan/arena.h"
#include "braze/plan/inspect.h"
#include "braze/plan/language_model.h"
#include "braze/plan/schema.h"

namespace braze {
namespace {

using Json = nlohmann::ordered_json;

template <class T, class Describe>
Json list_of(const std::vector<T>& items, const Describe& describe) {
  Json list = Json::array();
  for (const T& item : items) list.push_back(describe(item));
  return list;
}

Json describe_dim(Dim dim) { return dim.is_constant() ? Json(dim.value()) : Json(dim.str()); }

Json describe_port(const Port& port) {
  return {{"name", port.name}, {"dtype", name_of(port.type.dtype)}, {"shape", list_of(port.type.shape, describe_dim)}};
}

Json describe_symbol(const SymbolInfo& symbol) {
  return {{"name", symbol.name},
          {"min", symbol.bounds.min},
          {"max", symbol.bounds.max},
          {"min_reason", symbol.min_reason},
          {"max_reason", symbol.max_reason}};
}

Json describe_check(const ShapeCheck& check) {
  return {{"left", describe_dim(check.left)},
          {"relation", enumerator_name(check.relation)},
          {"right", describe_dim(check.right)},
          {"reason", check.reason}};
}

Json describe_buffer(const Buffer& buffer) {
  return {{"space", enumerator_name(buffer.space)},
          {"dtype", name_of(buffer.type.dtype)},
          {"shape", list_of(buffer.type.shape, describe_dim)}};
}

Json describe_candidate(const CandidateSummary& candidate) {
  const bool is_dropped = candidate.outcome == CandidateSummary::Outcome::kDropped;
  return {{"name", candidate.name},
          {"backend", candidate.backend},
          {"outcome", enumerator_name(candidate.outcome)},
          {"microseconds", is_dropped ? Json() : Json(candidate.microseconds)},
          {"note", candidate.note}};
}

Json describe_kernel(const Kernel& kernel) { return {{"name", kernel.name}, {"bytes", kernel.image.size()}}; }

bool uses_pdl(const Launch& launch) {
  const bool* flag = pdl_of(launch.call);
  return flag != nullptr && *flag;
}

Json describe_launch(const Plan& plan, const Launch& launch) {
  const int* kernel = kernel_of(launch.call);
  return {{"name", launch.name},
          {"backend", launch.backend},
          {"nodes", list_of(launch.nodes, [&](int node) { return plan.source_nodes[node]; })},
          {"kernel", kernel != nullptr ? Json(*kernel) : Json()},
          {"overlaps", uses_pdl(launch)},
          {"reads", launch.reads},
          {"writes", launch.writes},
          {"flops", describe_dim(launch.flops)},
          {"bytes", describe_dim(launch.bytes)},
          {"reason", launch.reason},
          {"rivals", list_of(launch.candidates, describe_candidate)}};
}

Json describe_bucket(const Plan& plan, const Bucket& bucket) {
  Json typical = Json::object();
  for (const auto& [name, value] : bucket.typical) typical[name] = value;
  return {{"max_rows", bucket.max_rows ? Json(*bucket.max_rows) : Json()},
          {"typical", std::move(typical)},
          {"arena_bytes", plan_arena(bucket, bucket.typical).bytes},
          {"buffers", list_of(bucket.buffers, describe_buffer)},
          {"launches", list_of(bucket.launches, [&](const Launch& launch) { return describe_launch(plan, launch); })}};
}

Json describe_entry_point(const Plan& plan, const EntryPoint& entry) {
  return {{"inputs", list_of(entry.inputs, describe_port)},
          {"outputs", list_of(entry.outputs, describe_port)},
          {"symbols", list_of(entry.symbols, describe_symbol)},
          {"checks", list_of(entry.checks, describe_check)},
          {"rows", describe_dim(entry.rows)},
          {"buckets", list_of(entry.buckets, [&](const Bucket& bucket) { return describe_bucket(plan, bucket); })}};
}

void add_language_model(const Plan& plan, const LanguageModel& model, Json& report) {
  report["language_model"] = {{"architecture", model.architecture},
                              {"vocabulary", model.vocabulary},
                              {"max_context", model.max_context},
                              {"max_sequences", model.max_sequences},
                              {"stop_ids", model.stop_ids},
                              {"files", list_of(model.files, [](const Attachment& file) { return file.name; })}};
  const GenerationMemory memory(plan, usual_sequences(model), model.max_context);
  report["memory"] = {{"weight_bytes", weight_bytes(plan)},
                      {"kv_cache_bytes", memory.cache},
                      {"kv_cache_bytes_per_token", page_bytes(plan) / page_tokens(plan)},
                      {"working_bytes", memory.working},
                      {"total_bytes", weight_bytes(plan) + memory.cache + memory.working}};
  for (const EntryPoint& entry : plan.entry_points) report["entries"][entry.name] = describe_entry_point(plan, entry);
}

}  // namespace

std::string inspect_as_json(const Plan& plan) {
  const Requirements& needs = plan.requirements;
  Json report{{"target", plan.target},
              {"precision", plan.precision},
              {"requires",
               {{"driver", needs.driver_version != 0 ? Json(cuda_version_text(needs.driver_version)) : Json()},
                {"libraries", needs.libraries},
                {"machine", needs.machine.empty() ? Json() : Json(needs.machine)}}},
              {"weight_bytes", weight_bytes(plan)},
              {"entry_points", list_of(plan.entry_points, [](const EntryPoint& each) { return each.name; })},
              {"kernels", list_of(plan.kernels, describe_kernel)}};
  if (plan.language_model) add_language_model(plan, *plan.language_model, report);
  report.update(describe_entry_point(plan, main_entry(plan)));
  return report.dump(2, ' ', false, Json::error_handler_t::replace);
}

}  // namespace braze
