// Scalar programs as C++ statements, a vector of elements at a time. Every backend's generated code comes from here.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "braze/backends/codegen/branches.h"
#include "braze/backends/codegen/kernel_writer.h"

namespace braze {

// `lanes` neighbouring elements along index `axis` are computed together, and that index counts vectors. Whether an
// access is one wide load, one load for all lanes or a load for each is decided by simplifying its offset.
class ProgramPrinter {
 public:
  // `lanes` must divide `extent`.
  ProgramPrinter(KernelWriter& writer, ScalarProgram program, int axis, Dim extent, int lanes);

  // The statements for these instructions, on lines that start with `indent`. Folds are the caller's.
  std::string statements(const std::vector<int>& instructions, std::string_view indent);
  // Its value, within BRAZE_LANES.
  std::string value(int instruction) const;

  // Declares the instruction's value for each of `slots` vectors, so that it outlives the loop over `slot`.
  std::string keep(int instruction, int slots);

  // Whether it is a load of one whole, aligned vector from a place that depends on nothing else in the program. Such a
  // load can be issued long before its use, and its bytes held as they are.
  bool is_fetchable(int instruction) const;
  // Or of one float, which all lanes share.
  bool is_fetchable_element(int instruction) const;
  // The type and the expression of those bytes. The instruction then widens them from `holder`.
  std::pair<std::string, std::string> fetch(int instruction, std::string holder, bool streams = false);

 private:
  std::string name(int instruction) const;
  std::string type(int instruction) const;
  std::string guard(const Instruction& instruction, size_t position) const;
  bool varies(Dim dim) const;
  // If the lanes of `offset` are neighbours in memory: "<lanes, alignment>" and the offset of the first.
  std::optional<std::pair<std::string, std::string>> as_vector(Dim offset);
  std::string expression(int id);
  std::string declaration(int id) const;
  std::string for_lanes(int id) const;
  std::string statement(int id);
  std::string block(Scopes& scopes, int scope, const std::string& indent);

  KernelWriter& writer_;
  ScalarProgram program_;
  int lanes_;
  std::vector<bool> varies_;  // from lane to lane
  std::vector<bool> kept_;
  std::vector<bool> is_branch_;  // see branches.h
  std::map<int, std::string> holders_;
  std::vector<int> per_lane_variables_;
};

// The widest vector, of up to `most` elements, that divides `extent` and that the program's narrowest access fills
// `vector_bytes` with. It is narrower where vectors would only multiply the length of a long program's code.
int widest_vector(const ScalarProgram& program, Dim extent, int most = 8, int64_t vector_bytes = 16);

}  // namespace braze
